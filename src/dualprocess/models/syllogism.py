"""Whether a decoder completes a syllogism, also when its subject is a token it never met."""

import random
import string
from collections import defaultdict
from collections.abc import Callable
from itertools import permutations

import torch
from transformers import TokenizersBackend

from ..common.errors import InputError
from .encoding import Encoded, Text, encode
from .network import Network, NotFinite, Unseen

_PROMPT = "All {0} are {1}. All {1} are {2}. Therefore, all {0} are"
_SUBJECTS = (1, 10)  # Where X stands among the prompt's words.
_BATCH = 64


def syllogism_scores(
    network: Network, unseen: Unseen, examples: int, seed: int, advance: Callable[[float], None]
) -> dict[str, float]:
    """The share of `All X are Y. All Y are Z. Therefore, all X are` where Z's logit beats Y's."""
    letters = letter_tokens(network.tokenizer)
    triples = list(permutations(letters, 3))
    triples = random.Random(f"{seed}/syllogism").sample(triples, min(examples, len(triples)))
    answers = torch.tensor([[letters[y], letters[z]] for _, y, z in triples], device=network.device)
    scores: dict[str, float] = {}
    for name in ("syllogism", "syllogism_unseen"):
        texts = [
            Text(
                tuple(_PROMPT.format(*triple).split()),
                () if name == "syllogism" else tuple((place, number) for place in _SUBJECTS),
            )
            for number, triple in enumerate(triples)
        ]
        by_length: dict[int, list[tuple[int, Encoded]]] = defaultdict(list)
        for number, tokens in enumerate(encode(network.tokenizer, texts)):
            # Some tokenizers close a text with a token of their own; the prompt must stay open.
            tokens = tokens._replace(ids=tokens.ids[: tokens.spans[-1, 1]])
            by_length[len(tokens.ids)].append((number, tokens))
        if max(by_length) > network.max_tokens:
            raise InputError(f"a syllogism is longer than the model's {network.max_tokens} tokens")
        right = 0
        for group in by_length.values():
            for start in range(0, len(group), _BATCH):
                numbers, batch = zip(*group[start : start + _BATCH], strict=True)
                logits = network.next_logits(batch, unseen).gather(1, answers[[*numbers]])
                if not logits.isfinite().all():
                    raise NotFinite
                right += int((logits[:, 1] > logits[:, 0]).sum())
                advance(len(batch) / (2 * len(triples)))
        scores[name] = right / len(triples)
    return scores | {"syllogism_baseline": 0.5}


def letter_tokens(tokenizer: TokenizersBackend) -> dict[str, int]:
    """The capital letters that are one token after a space, with their ids."""
    texts = [Text(("are", letter)) for letter in string.ascii_uppercase]
    letters = {}
    for text, tokens in zip(texts, encode(tokenizer, texts), strict=True):
        ids = tokens.ids[slice(*tokens.spans[1])].tolist()
        if len(ids) == 1 and ids[0] not in tokenizer.all_special_ids:
            letters[text.words[1]] = ids[0]
    if len(letters) < 3:
        raise InputError(
            f"syllogism needs three capital letters that are one token each, and this tokenizer "
            f"has {len(letters)}"
        )
    return letters
