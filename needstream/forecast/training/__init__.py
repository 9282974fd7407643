"""Labels, datasets and fitting for rankers."""
