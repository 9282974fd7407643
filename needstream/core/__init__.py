"""Errors, months, progress, process pools and array types, which every other package may import."""
