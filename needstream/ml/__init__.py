"""Model files, word vectors, Hugging Face loading and MiniRocket."""
