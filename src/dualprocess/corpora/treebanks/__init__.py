"""Readers of annotated corpora, into one sentence type."""
