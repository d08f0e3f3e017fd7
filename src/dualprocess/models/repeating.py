"""Whether a model can repeat a token that it has just been shown."""

from collections.abc import Callable, Sequence
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from transformers import TokenizersBackend

from ..common.labels import IGNORED
from .encoding import framing
from .network import Network

LEAST_PROBABILITY = 0.01
_STEPS = 3
_TOGETHER, _BATCH_TOKENS = 256, 1_024
_TOKEN, _ANSWER = -1, -2  # Places in a prompt. A decoder's prompt ends before the answer.
_FILLER = " river seven"
_REQUEST = 'Copy each string exactly.\nString: "', '"\nCopy: "', '"\nString: "'


def can_repeat(
    network: Network, tokens: Sequence[int], advance: Callable[[float], None] = lambda done: None
) -> np.ndarray:
    """For each token, whether any prompt gives it a probability of 0.01 or more.

    A decoder has three greedy steps to do so, and a masked model one mask. In a small vocabulary
    the bar is ten times a blind guess. `advance` gets the number of tokens settled.
    """
    bar = min(max(LEAST_PROBABILITY, 10 / network.embeddings.num_embeddings), 0.5)
    prompts, repeated = _prompts(network), np.zeros(len(tokens), bool)
    for start in range(0, len(tokens), _TOGETHER):
        part = torch.tensor(tokens[start : start + _TOGETHER], dtype=torch.long)
        repeated[start : start + _TOGETHER] = _repeated(network, prompts, part, bar).numpy()
        advance(len(part))
    return repeated


def _repeated(network: Network, prompts: Sequence[Tensor], tokens: Tensor, bar: float) -> Tensor:
    """Most tokens pass at once, and only the others go on to the next prompt or step."""
    passed = torch.zeros(len(tokens), dtype=torch.bool)
    texts = [torch.where(prompt == _TOKEN, tokens[:, None], prompt) for prompt in prompts]
    for step in range(_STEPS if network.decoder else 1):
        for prompt, text in zip(prompts, texts, strict=True):
            answer = int((prompt == _ANSWER).nonzero()[0]) + step
            waiting = (~passed).nonzero()[:, 0]
            for rows in waiting.split(_BATCH_TOKENS // len(prompt)) if len(waiting) else ():
                if network.decoder:
                    ids, place = text[rows, :answer], answer - 1
                else:
                    text[rows, answer] = network.tokenizer.mask_token_id
                    ids, place = text[rows], answer
                labels = tokens[rows, None].where(torch.arange(ids.shape[1]) == place, IGNORED)
                losses, text[rows, answer] = network.guesses(ids, labels)
                passed[rows] = (-losses).exp() >= bar
    return passed


def _prompts(network: Network) -> list[Tensor]:
    """Two need no language, so they serve models of symbols. All are made of ids, so that the token
    stays itself whatever stands beside it."""
    tokenizer = network.tokenizer
    special = set(tokenizer.all_special_ids)
    others = list(islice((token for token in range(len(tokenizer)) if token not in special), 2))
    first, second, *_ = _known(tokenizer, _FILLER) + others
    line_end = _known(tokenizer, "\n") or [second]
    bodies = [
        ([first, second, _TOKEN] * 3 + [first, second], [first]),
        ([_TOKEN, line_end[-1]] * 6, line_end[-1:]),
    ]
    opening, between, again = (_known(tokenizer, text) for text in _REQUEST)
    if opening and between and again:
        shown = [*opening, first, *between, first, *again, _TOKEN, *between]
        bodies.append((shown, _known(tokenizer, '"')))
    start, end = framing(tokenizer)
    prompts = [
        [*start, *before, *([_ANSWER] * _STEPS if network.decoder else [_ANSWER, *after, *end])]
        for before, after in bodies
    ]
    return [torch.tensor(prompt) for prompt in prompts if len(prompt) <= network.max_tokens]


def _known(tokenizer: TokenizersBackend, text: str) -> list[int]:
    """The text's ids; none if the tokenizer does not know all of it."""
    ids = tokenizer(text, add_special_tokens=False)["input_ids"]
    return [] if tokenizer.unk_token_id in ids else ids
