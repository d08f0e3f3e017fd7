"""A `LabTask` as the lab needs it: checked, and with the rest derived from a sample of its data."""

import inspect
import re
import zlib
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ...common.errors import InputError
from ...common.settings import convert
from .base import TaskBase, bands
from .protocol import LabTask

_CPU = torch.device("cpu")
_SAMPLE_STEPS, _SAMPLE_SIZE = 128, 256
_DIGESTED = 8  # Sentences of each batch and set.
_NEVER_TRAINED = 2**31 - 1
_MOST_TOKENS, _MOST_LENGTH = 20_000_000, 4096
_LEAST_PAIRS = 5
_SOLVED = 0.9
_RESERVED = r"follows_.*|unseen_(fresh|uniform|wide)"


class UserTask(TaskBase):
    def __init__(self, task: LabTask) -> None:
        self._task, self._name, self.seed = task, type(task).__name__, task.seed
        self._tokens = self._number("tokens", 2, _MOST_TOKENS)
        self.length = self._number("length", 2, _MOST_LENGTH)
        self.answers = self._number("answers", 1, self.length)
        held_out = task.held_out
        if not isinstance(held_out, range) or held_out.step != 1:
            raise InputError(f"{self._name}.held_out must be a range of consecutive ids")
        self._ids("held_out", [*held_out[:1], *held_out[-1:]])
        self._special = [*self._ids("special", list(task.special)), self.mask]
        text = type(task).__doc__ or ""  # A dataclass without one gets its signature.
        self.about = "" if text.startswith(f"{self._name}(") else " ".join(text.split())

    @property
    def tokens(self) -> int:
        return self._tokens

    @property
    def held_out(self) -> range:
        return self._task.held_out

    @cached_property
    def shares(self) -> Tensor:
        counts = self._sample.flatten().bincount(minlength=self.rows).double()
        counts[self._special] = 0
        return (counts / counts.sum().clamp(min=1)).index_fill(
            0, torch.tensor(self._special), torch.inf
        )

    def batches(self, steps: range, size: int, device: torch.device = _CPU) -> Tensor:
        batches = [self._checked(f"batch({s}, {size})", self._task.batch(s, size)) for s in steps]
        if any(len(batch) != size for batch in batches):
            raise InputError(f"{self._name}.batch must give as many sentences as it is asked for")
        ids = torch.stack(batches)
        if ((self.held_out.start <= ids) & (ids < self.held_out.stop)).any():
            raise InputError(f"{self._name}.batch gave an id that is held_out")
        return ids.to(device)

    def sets(self, size: int) -> dict[str, Tensor]:
        sets = self._task.sets(size)
        if not isinstance(sets, Mapping):
            raise InputError(f"{self._name}.sets must give a dict of sentences by name")
        for name in sets:
            if not re.fullmatch(r"\S(.*\S)?", str(name)) or re.fullmatch(_RESERVED, str(name)):
                raise InputError(f"{self._name}.sets: a set cannot be named {name!r}")
        val = sets["val"] if "val" in sets else self._task.batch(_NEVER_TRAINED, size)
        sets = {"val": val, **sets}
        return {str(name): self._checked(f"set {name!r}", ids) for name, ids in sets.items()}

    def patches(self, size: int) -> dict[str, Tensor]:
        """Pairs of sentences before and after a patch.

        One sentence lends its query's row, another its context. Whose answer is given?
        """
        if self._query is None:
            return {}
        lenders, hosts = self._sample, self._sample.roll(1, 0)
        lent, replaced = lenders[:, self._query, None], hosts[:, self._query, None]
        by_context = torch.where(hosts == replaced, lent, hosts)
        by_row = torch.cat([by_context[:, : -self.answers], lenders[:, -self.answers :]], 1)
        telling = (by_row != by_context).any(1) & (hosts != lent).all(1)
        pairs = {}
        for first, inside in bands(self._ranks[lent[:, 0]]):
            if len(at := (inside & telling).nonzero()[:size, 0]) >= min(_LEAST_PAIRS, size):
                pairs[f"follows_row_{first}"] = torch.stack([hosts[at], by_row[at]], 1)
                pairs[f"follows_context_{first}"] = torch.stack([lenders[at], by_context[at]], 1)
        return pairs

    def examples(self) -> dict[str, Tensor]:
        ranks = self._ranks[self._sample[:, self._query or 0]]
        ends = {"frequent": self._sample[ranks.argmin()], "rare": self._sample[ranks.argmax()]}
        return ends | {name: ids[0] for name, ids in self.sets(_SAMPLE_SIZE).items()}

    def guessing(self, sentences: Tensor) -> float:
        """The best of the commonest answer, any answer token in the question, and fixed places.

        A rule that is nearly always right is the task's solution, and no guess.
        """
        questions, answers = sentences[:, : -self.answers], sentences[:, -self.answers :]
        commonest = answers.unique(dim=0, return_counts=True)[1].max() / len(answers)
        options = torch.isin(questions, answers).sum(1, keepdim=True).clamp(min=1)
        picked = ((questions[:, None] == answers[..., None]).sum(2) / options).prod(1).mean()
        copied = (questions[:, self._sources] == answers).all(1).float().mean()
        scores = map(float, (commonest, picked, copied))
        return max((score for score in scores if score < _SOLVED), default=0.0)

    def word(self, token: int) -> str:
        return str(self._task.word(token)) if token < self.tokens else "[spare]"

    def keep(self, top: int, *, special: bool = True) -> list[int]:
        if top > (most := self.rows - len(set(self._special))):
            raise InputError(f"cannot keep the top {top}: {self._name} has {most} tokens to forget")
        ids = ((self._ranks > 0) & (self._ranks <= top)).nonzero()[:, 0].tolist() if top else []
        return [*ids, *self._special] if special else ids

    def digest(self) -> str:
        """A checksum of the task's data. Refuses a task whose data is not the same each time."""
        first, again = (
            [*self.batches(range(3), _DIGESTED), *self.sets(_DIGESTED).values()] for _ in range(2)
        )
        if len(first) != len(again) or not all(map(torch.equal, first, again)):
            raise InputError(
                f"{self._name} gave other sentences when asked again, so a run could not be "
                "repeated or resumed; draw them from self.generator(step)"
            )
        return f"crc{zlib.crc32(torch.cat(first).numpy().tobytes(), self.tokens):08x}"

    @cached_property
    def _sample(self) -> Tensor:
        return self.batches(range(_SAMPLE_STEPS), _SAMPLE_SIZE).flatten(0, 1)

    @cached_property
    def _ranks(self) -> Tensor:
        """The rank of each id, from 1 for the commonest. A special one has 0."""
        places = self.shares.argsort(descending=True, stable=True).argsort()
        return (places + 1 - len(set(self._special))).clamp(min=0)

    @cached_property
    def _query(self) -> int | None:
        """The last place before the answer whose tokens vary and can be forgotten."""
        ranks = self._ranks[self._sample[:, : -self.answers]]
        places = ((ranks != ranks[0]).any(0) & (ranks > 0).all(0)).nonzero()
        return int(places[-1]) if len(places) else None

    @cached_property
    def _sources(self) -> Tensor:
        """For each token of the answer, the place in the question that most often holds it."""
        questions, answers = self._sample[:, : -self.answers], self._sample[:, -self.answers :]
        return torch.stack([(questions == ids[:, None]).sum(0).argmax() for ids in answers.T])

    def _number(self, name: str, least: int, most: int) -> int:
        if inspect.getattr_static(self._task, name, None) is None:
            raise InputError(f"{self._name} needs the attribute {name}")
        value = getattr(self._task, name)
        return convert(f"{self._name}.{name}", value, int, least=least, most=most)

    def _ids(self, name: str, ids: list[int]) -> tuple[int, ...]:
        return convert(f"{self._name}.{name}", ids, tuple[int, ...], least=0, below=self.tokens)

    def _checked(self, what: str, sentences: Any) -> Tensor:
        """The sentences as a tensor of valid ids, which the native kernel takes on trust."""
        ids, what = torch.as_tensor(sentences), f"{self._name}'s {what}"
        if ids.is_floating_point() or ids.shape[1:] != (self.length,) or not len(ids):
            raise InputError(
                f"{what} must be integers of shape [sentences, {self.length}], "
                f"not {ids.dtype} of shape {list(ids.shape)}"
            )
        ids = ids.to(_CPU, torch.int64)
        for end in map(int, ids.aminmax()):
            if not 0 <= end < self.tokens:
                raise InputError(f"{what} holds the id {end}, but tokens is {self.tokens}")
        return ids
