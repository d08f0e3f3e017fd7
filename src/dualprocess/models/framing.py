"""The special tokens that a tokenizer puts around a text."""

from typing import NamedTuple

from transformers import PreTrainedTokenizerBase

from .encoding import framing


class Frame(NamedTuple):
    """The special tokens that open and close each sequence, and that end each document."""

    opening: list[int]
    closing: list[int]
    separator: list[int]


def frame_of(tokenizer: PreTrainedTokenizerBase, *, causal: bool) -> Frame:
    """The frame of training sequences, in which documents are packed one after another."""
    ends = [tokenizer.sep_token_id, tokenizer.eos_token_id]
    separator = [token for token in ends if token is not None][:1]
    opening, closing = framing(tokenizer)
    if opening == separator:  # It would say that a document begins there.
        opening = []
    return Frame(opening, [] if causal else closing, separator)
