"""What the lab, the language loop and the reports ask of a technique of forgetting."""

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar

from ..settings import Settings

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, kw_only=True)
class Technique(Settings):
    """Its fields are its flags. The first is the switch: without it the others mean nothing."""

    commands: ClassVar[tuple[str, ...]]
    """The commands that take its flags."""
    labels: ClassVar[dict[str, str]]
    """For each name that it can have, what that means, in a sentence."""

    @classmethod
    def names(cls) -> list[str]:
        return [spec.name for spec in fields(cls)]

    @property
    def name(self) -> str:
        return next(iter(self.labels))

    def idle(self, steps: int) -> str:
        """Why it would do nothing in a run of that many steps, after "it"; else empty."""
        return ""

    def renamed(self, ids: "Tensor", seed: int, step: int) -> "Tensor":
        """Whole training sequences `[batch, length]`, before inputs and labels are cut."""
        return ids

    def spare_rows(self, length: int) -> int:
        """Rows that the lab adds to the table, and redraws before every step."""
        return 0

    def renamed_batches(self, ids: "Tensor", seed: int, steps: range, shares: "Tensor") -> "Tensor":
        """`renamed` for the lab, which draws many steps at once: `[steps, batch, length]`.

        `shares` has each token's share of the data, and infinity for a structural one. The spare
        ids come after those.
        """
        renamed = ids.clone()
        for index, step in enumerate(steps):
            renamed[index] = self.renamed(ids[index], seed, step)
        return renamed

    def callback(self) -> tuple[str, dict[str, Any]] | None:
        """If it edits weights: its class in `integrations`, and the options of that class."""
        return None
