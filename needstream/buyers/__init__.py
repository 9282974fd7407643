"""The probability that an author buys within 60 days, from the sequence of their posts."""
