"""Transfer learning from a rival product's reviews, to find the needs that a target product shares with it."""
