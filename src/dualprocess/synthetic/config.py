"""What defines one training run. Values are checked where users give them."""

import zlib
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from ..common.methods import Method

MODEL_STD = 0.02
"""The initial scale of every weight matrix, and of the token table unless a run sets its own."""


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


@dataclass(frozen=True, kw_only=True)
class Run:
    """One model's data, optimizer and forgetting."""

    name: str = "run"
    shape: Shape = Shape()
    task: str = "grammar"
    seed: int = 0
    alpha: float = 1.5
    counts: tuple[int, ...] = field(default=(), repr=False)
    """How often each rank of a class is drawn, in place of the Zipf law of `alpha`."""
    ambiguity: float = 0.1
    lr: float = 5e-5
    weight_decay: float = 0.01
    method: Method = field(default_factory=Method)

    @property
    def init_std(self) -> float:
        return self.method.init_std or MODEL_STD

    def using(self, **flags: Any) -> Self:
        """This run with other flags of its method, such as `every` or `init_std`."""
        values = self.row() | flags
        std = values["init_std"]
        return replace(self, method=Method.of(values, None if std == MODEL_STD else std))

    def named(self, settings: Iterable[str]) -> Self:
        """This run, named by its method and by those of `settings` that apply to it."""
        row = self.row()
        parts = [f"{n}{row[n]}".removesuffix(".0") for n in settings if row[n] is not None]
        return replace(self, name="-".join([self.method.name, *parts]))

    def row(self) -> dict[str, Any]:
        """The settings as one flat row. Those of forgetting are empty in a run without it."""
        own = ("seed", "alpha", "ambiguity", "lr", "weight_decay", "init_std")
        row = {name: getattr(self, name) for name in own} | self.method.row("train")
        if self.counts:
            row |= {"alpha": None, "counts": f"crc{zlib.crc32(repr(self.counts).encode()):08x}"}
        return {"method": self.method.name, **row, **asdict(self.shape)}
