"""Text cleaning, language detection, tokens, tags and keyphrases."""
