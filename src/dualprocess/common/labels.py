"""What labels mean to every loss here, as to those of torch and transformers."""

IGNORED = -100
"""The label of a position that is not scored."""
