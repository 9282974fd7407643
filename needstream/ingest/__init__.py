"""Extracts rows from posts, and loads files into a store."""
