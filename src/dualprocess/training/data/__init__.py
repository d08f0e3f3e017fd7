"""From text to batches: tokenizers, the store of tokens, and sequences."""
