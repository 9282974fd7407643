"""Sales forecasts from past sales and from the sentiment of reviews."""
