"""What defines one training run. Values are checked where users give them."""

import zlib
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Self

from ..common.schedule import Schedule
from ..common.shared_flags import FORGETTING_OPTIONS, method_name

MODEL_STD = 0.02
"""The initial scale of every weight matrix, and of the token table unless a run sets its own."""


@dataclass(frozen=True, kw_only=True)
class Shape:
    """What runs must have in common to share a stack. The defaults are the paper's."""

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
    """One model's data, optimizer and forgetting. `every=None` never forgets."""

    name: str = "run"
    shape: Shape = Shape()
    seed: int = 0
    alpha: float = 1.5
    counts: tuple[int, ...] = field(default=(), repr=False)
    """How often each rank of a class is drawn, in place of the Zipf law of `alpha`."""
    ambiguity: float = 0.1
    lr: float = 5e-5
    weight_decay: float = 0.01
    init_std: float = MODEL_STD
    every: int | None = None
    start: int = 0
    until: int | None = None
    reset_std: float = 1.0
    keep_top: int = 0
    keep_special: bool = True
    reset_bias: bool = True
    reset_optimizer: bool = True

    def resets(self, before: int) -> range:
        """The steps below `before` on which the table is reset."""
        if self.every is None:
            return range(0)
        return Schedule(self.every, self.start, self.until).resets(before)

    def last_std(self, step: int) -> float:
        """The scale that the table was last drawn at, once `step` steps are done."""
        return self.reset_std if self.resets(step) else self.init_std

    @property
    def spares_rows(self) -> bool:
        return self.keep_special or self.keep_top > 0

    @property
    def method(self) -> str:
        """The name of this way of training."""
        spares, rescaled = self.keep_top > 0, self.init_std != MODEL_STD
        return method_name(every=self.every, until=self.until, spares=spares, rescaled=rescaled)

    def named(self, settings: Iterable[str]) -> Self:
        """This run, named by its method and by those of `settings` that apply to it."""
        row = self.row()
        parts = [f"{n}{row[n]}".removesuffix(".0") for n in settings if row[n] is not None]
        return replace(self, name="-".join([self.method, *parts]))

    def row(self) -> dict[str, Any]:
        """The settings as one flat row. Those of forgetting are empty in a run without it."""
        row = {spec.name: getattr(self, spec.name) for spec in fields(self)}
        del row["name"]
        shape = asdict(row.pop("shape"))
        if counts := row.pop("counts"):
            row |= {"alpha": None, "counts": f"crc{zlib.crc32(repr(counts).encode()):08x}"}
        if self.every is None:
            row |= dict.fromkeys(row.keys() & FORGETTING_OPTIONS)
        return {"method": self.method, **row, **shape}
