"""The evaluation protocol of Kilroy, Healy and Caton (PLOS ONE, 2024)."""
