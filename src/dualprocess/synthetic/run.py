"""What defines one training run. Values are checked where users give them."""

import zlib
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Self
from urllib.parse import quote

from ..common.methods import Method
from .own_code import Code, label

TASK_FLAGS = ("seed", "vocab", "alpha", "ambiguity")
MODEL_FLAGS = ("layers", "width", "heads", "feed_forward", "dropout")
MODEL_STD = 0.02
"""The initial scale of every weight matrix, and of the token table unless a run sets its own."""
_PRIOR_SUFFIX = "+prior"
_NOT_SETTINGS = ("run", "method", "status", "last_step")

Identity = frozenset[tuple[str, str]]


@dataclass(frozen=True, kw_only=True)
class Shape:
    """The sizes of a model and its training. The defaults are the paper's."""

    vocab: int = 10_000
    layers: int = 6
    width: int = 64
    heads: int = 1
    feed_forward: int = 128
    batch: int = 128
    dropout: float = 0.1
    causal: bool = False
    steps: int = 62_500

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """The shape in a run's settings. Other keys are passed over."""
        return cls(**{spec.name: values[spec.name] for spec in fields(cls)})


@dataclass(frozen=True, kw_only=True)
class Run:
    """One model's data, optimizer and forgetting."""

    name: str = "run"
    shape: Shape = Shape()
    task: Code = "grammar"
    options: tuple[tuple[str, Any], ...] = ()
    """The task's fields that are not among `TASK_FLAGS`, with their values."""
    model: Code | None = None
    """What makes a module to train in place of the lab's BERT."""
    model_std: float = MODEL_STD
    """The scale of the model's own token table."""
    unused: tuple[str, ...] = ()
    """The settings that this task and this model do not take."""
    seed: int = 0
    alpha: float = 1.5
    counts: tuple[int, ...] = field(default=(), repr=False)
    """How often each rank of a class is drawn, in place of the Zipf law of `alpha`."""
    ambiguity: float = 0.1
    lr: float = 5e-5
    weight_decay: float = 0.01
    method: Method = field(default_factory=Method)
    prior: bool = False
    """Whether it stands for a finished run whose untrained rows were drawn from a learnt prior."""

    @classmethod
    def of_row(cls, name: str, row: Mapping[str, Any]) -> Self:
        """The run of the lab's own task and model that has that `row`."""
        shape = Shape.of(row)
        numbers = {key: row[key] for key in ("seed", "alpha", "ambiguity", "lr", "weight_decay")}
        return cls(name=name, shape=shape, prior=bool(row.get("prior")), **numbers).using(**row)

    @property
    def init_std(self) -> float:
        return self.method.init_std or self.model_std

    def using(self, **flags: Any) -> Self:
        """This run with other flags of its method, such as `every` or `init_std`."""
        values = self.row() | flags
        std = values["init_std"]
        return replace(self, method=Method.of(values, None if std == self.model_std else std))

    def named(self, settings: Iterable[str]) -> Self:
        """This run, named by its method and by those of `settings` that apply to it."""
        row = self.row()
        parts = [f"{n}{row[n]}".removesuffix(".0") for n in settings if row[n] is not None]
        return replace(self, name=quote("-".join([self.method.name, *parts]), safe="+"))

    def with_prior(self) -> Self:
        """The run that records what a prior does for this one."""
        return replace(self, name=self.name + _PRIOR_SUFFIX, prior=True)

    def without_prior(self) -> Self:
        return replace(self, name=self.name.removesuffix(_PRIOR_SUFFIX), prior=False)

    @property
    def identity(self) -> Identity:
        return identity(self.row())

    def row(self) -> dict[str, Any]:
        """The settings as one flat row. Those of forgetting are empty in a run without it."""
        names = ("seed", "alpha", "ambiguity", "lr", "weight_decay", "init_std")
        row = {name: getattr(self, name) for name in names} | self.method.row("train")
        if self.counts:
            row |= {"alpha": None, "counts": f"crc{zlib.crc32(repr(self.counts).encode()):08x}"}
        row = {"method": self.method.name, **row, **asdict(self.shape)}
        if self.task != Run.task:
            row |= {"task": label(self.task), **dict(self.options)}
        if self.model:
            row["model"] = label(self.model)
        if self.prior:
            row["prior"] = True
        return row | dict.fromkeys(self.unused)


def identity(row: Mapping[str, Any]) -> Identity:
    """What tells a run from others, whatever it is called. `row` may hold values or their text.

    A setting that is false or zero counts as missing, as it is from a folder that predates it.
    """
    cells = {name: str(value).removesuffix(".0") for name, value in row.items()}
    return frozenset(
        (name, cell)
        for name, cell in cells.items()
        if name not in _NOT_SETTINGS and cell not in ("None", "", "False", "0")
    )
