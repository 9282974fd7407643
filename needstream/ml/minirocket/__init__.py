"""MiniRocket with a ridge classifier: fitted with sktime and scikit-learn, and applied by a numba kernel."""
