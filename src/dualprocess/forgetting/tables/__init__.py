"""The tables that a token id indexes: finding them, and their rows, scale and shards."""
