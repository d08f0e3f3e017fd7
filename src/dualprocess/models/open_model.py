"""A decoder together with how it reads and names tokens outside its vocabulary."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from ..common.errors import InputError
from ..common.labels import IGNORED
from ..forgetting.aliasing import NOBODY, Aliasing, Order
from .copy_head import CopyHead
from .odds import NEVER, Odds
from .predictions import Batch, mean_loss, output_layer_in_float32

NEW = 2**30
"""True ids from here up are symbols outside the vocabulary, numbered within their line."""
HEAD_FILE = "copy_head.safetensors"
# The padding that a further pass through the model must save, to be worth its overhead.
_TOKENS_PER_PASS, _TOKENS_PER_PASS_ELSEWHERE = {"cpu": 200}, 20_000


def ordinary(vocabulary: Mapping[str, int], special: Iterable[int]) -> dict[str, int]:
    """The known symbols. In a line, `[SEP]` is a symbol like any other that was never seen."""
    special = set(special)
    return {symbol: token for symbol, token in vocabulary.items() if token not in special}


def true_ids(symbols: Iterable[str], known: Mapping[str, int]) -> tuple[list[int], list[str]]:
    """A line's ids, and the symbols that are not `known`: the first has the id `NEW`, and so on."""
    new: dict[str, int] = {}
    ids = [known[s] if s in known else new.setdefault(s, NEW + len(new)) for s in symbols]
    return ids, list(new)


@dataclass(frozen=True, kw_only=True)
class OpenVocabulary:
    """How a model treats new tokens. `config.json` records it."""

    new_tokens: Literal["unknown", "rows", "alias", "copy"] = "unknown"
    unknown: int
    special: Sequence[int]
    """Ids that are never an event of a line, the spare ones among them."""
    spare: Sequence[int] = ()
    alias_order: Order = "recent"
    first_share: float = 0.5
    """For `unknown`: how much of that row goes to a first use, where a repeat is possible."""

    def aliasing(self, vocab: int, **hiding: Any) -> Aliasing:
        """The renaming of new tokens: `unknown` has one alias for all, and `rows` random ones."""
        orders: dict[str, Order] = {"unknown": "first", "rows": "random"}
        return Aliasing(
            vocab,
            spare=self.spare or [self.unknown],
            unknown=self.unknown,
            order=orders.get(self.new_tokens, self.alias_order),
            keep=self.special,
            **hiding,
        )


class OpenModel(nn.Module):
    """A decoder with its treatment of new tokens.

    It is saved as its body alone, for plain `from_pretrained`, with any copy head beside it.
    """

    def __init__(self, body: PreTrainedModel, vocabulary: OpenVocabulary) -> None:
        super().__init__()
        self.body, self.config, self.vocabulary = body, body.config, vocabulary
        self._aliasing = vocabulary.aliasing(NEW)
        self.head = None
        if vocabulary.new_tokens == "copy":
            width = body.get_output_embeddings().weight.shape[1]
            self.head = CopyHead(width, unknown=vocabulary.unknown, ignore=vocabulary.special)

    @classmethod
    def restore(
        cls, body: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, folder: Path
    ) -> Self:
        """The model around the decoder `body` from `folder`. A stock one is read as `unknown`."""
        plain = {"unknown": tokenizer.unk_token_id, "special": tokenizer.all_special_ids}
        with torch.random.fork_rng([]):
            model = cls(
                body,
                OpenVocabulary(**getattr(body.config, "dualprocess", {}).get("reading", plain)),
            )
        if model.head is not None:
            try:
                model.head.load_state_dict(load_file(folder / HEAD_FILE))
            except (OSError, SafetensorError, RuntimeError):
                raise InputError(f"{folder / HEAD_FILE} is missing or damaged") from None
            model.head.to(body.device)
        return model.eval()

    def forward(self, batch: Batch) -> Tensor:
        """The training loss. Without a head it is the usual one, on the renamed batch.

        It is a sum over `events`, so that a step is the same however its batch is split.
        """
        groups = _by_length((batch["labels"] != IGNORED).sum(1))
        parts = [
            self._summed_loss({key: batch[key][rows, :length] for key in batch.keys() - {"events"}})
            for rows, length in groups
        ]
        return torch.stack(parts).sum() / batch["events"]

    def _summed_loss(self, batch: Batch) -> Tensor:
        if self.head is None:
            return mean_loss(self.body, batch) * (batch["labels"] != IGNORED).sum()
        tokens, asked = batch["tokens"], batch["labels"] != IGNORED
        hidden, logits = self._run(batch["input_ids"], asked)
        places = self.head._scores(hidden, tokens, logits.shape[-1])[asked]
        odds = Odds(logits, places, tokens[asked.nonzero()[:, 0]], self.vocabulary.unknown)
        return odds.losses(batch["labels"][asked]).sum()

    def odds(self, tokens: Tensor, asked: Tensor) -> Odds:
        """What follows each `asked` position of true ids `tokens`, given that the line goes on.

        Both are `[batch, length]`. Pad on the right, with any known token.
        """
        vocabulary, aliased = self.vocabulary, self._aliasing(tokens)
        hidden, logits = self._run(aliased.input_ids, asked)
        if self.head is not None:
            places = self.head._scores(hidden, tokens, logits.shape[-1])[asked]
        else:
            places = self._through_aliases(logits, aliased.names(asked))
        never = sorted({*vocabulary.special} - {vocabulary.unknown})
        rows = logits.index_fill(1, tokens.new_tensor(never), NEVER)
        return Odds(rows, places, tokens[asked.nonzero()[:, 0]], vocabulary.unknown)

    def num_parameters(self) -> int:
        return sum(weights.numel() for weights in self.parameters())

    def save_pretrained(self, folder: Path) -> None:
        self.body.save_pretrained(folder)
        if self.head is not None:
            save_file(self.head.state_dict(), folder / HEAD_FILE)

    def _run(self, ids: Tensor, asked: Tensor) -> tuple[Tensor, Tensor]:
        """Every position's last state, and the logits of those `asked`."""
        states = []

        def pick(hidden: Tensor) -> Tensor:
            states.append(hidden)
            return hidden[asked][None]

        with output_layer_in_float32(self.body, pick):
            logits = self.body(input_ids=ids, use_cache=False, return_dict=True).logits.float()
        return states[0], logits[0]

    def _through_aliases(self, logits: Tensor, names: Tensor) -> Tensor:
        """Give each alias's logit to the places that it names, and settle a first use's in place.

        `logits` is `[positions, vocabulary]`, and `names` `[positions, length]`.
        """
        vocabulary, named, rows = self.vocabulary, names != NOBODY, names.clamp(min=0)
        sharers = torch.zeros_like(logits).scatter_add_(1, rows, named.float())
        places = logits.gather(1, rows) - sharers.gather(1, rows).log()
        if vocabulary.new_tokens == "unknown":
            share = torch.tensor(vocabulary.first_share)
            places += (1 - share).log()
            logits[:, vocabulary.unknown] += share.log() * named.any(1)
        elif vocabulary.new_tokens == "rows":  # A first use is any spare row that is not used yet.
            spare = list(vocabulary.spare)
            unused = logits[:, spare].where(sharers[:, spare] == 0, NEVER)
            logits[:, vocabulary.unknown] = unused.logsumexp(1)
        return places.where(named, NEVER)


def _by_length(sizes: Tensor) -> Iterator[tuple[list[int], int]]:
    """Groups of rows, each with the length that holds them, so that little padding is computed."""
    ordered, rows = (part.tolist() for part in sizes.sort(descending=True, stable=True))
    per_pass, start = _TOKENS_PER_PASS.get(sizes.device.type, _TOKENS_PER_PASS_ELSEWHERE), 0
    for at, size in enumerate(ordered):
        if 2 * size <= ordered[start] and (ordered[start] - size) * (len(rows) - at) > per_pass:
            yield rows[start:at], ordered[start]
            start = at
    yield rows[start:], ordered[start]
