"""Moving a trained model to another vocabulary.

It chooses a tokenizer, starts the new embeddings, trains, and loads what it saved to compare.
Vocabularies are compared as bytes.
"""
