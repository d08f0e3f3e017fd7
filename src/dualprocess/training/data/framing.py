"""What a tokenizer puts around its tokens."""

from typing import NamedTuple

from transformers import PreTrainedTokenizerBase


class Frame(NamedTuple):
    """The special tokens that open and close each sequence, and that end each document."""

    opening: list[int]
    closing: list[int]
    separator: list[int]


def frame_of(tokenizer: PreTrainedTokenizerBase, *, causal: bool) -> Frame:
    ends = [
        token for token in (tokenizer.sep_token_id, tokenizer.eos_token_id) if token is not None
    ]
    sample = tokenizer("a", return_special_tokens_mask=True)
    ids, added = sample["input_ids"], sample["special_tokens_mask"]
    content = [place for place, mark in enumerate(added) if not mark] or [len(ids)]
    opening, closing = ids[: content[0]], ids[content[-1] + 1 :]
    # A separator at the start would say that a document begins there.
    return Frame([] if opening == ends[:1] else opening, [] if causal else closing, ends[:1])
