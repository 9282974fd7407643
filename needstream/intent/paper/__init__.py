"""The purchase intent method of Sharma and Shafiq's paper, and its baselines."""
