"""Classifies keyphrases as needs, and groups the keyphrases that name the same need."""
