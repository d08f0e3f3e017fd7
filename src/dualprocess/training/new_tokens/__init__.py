"""The treatments of tokens that are outside the vocabulary, and their scores."""
