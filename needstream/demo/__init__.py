"""Synthetic data for trying the product. It exercises the pipeline, and is no evidence of accuracy."""
