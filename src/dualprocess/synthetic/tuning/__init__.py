"""`tune`: a search among ways to forget."""
