"""Ranks the needs in a window of months, and stores the resulting forecasts."""
