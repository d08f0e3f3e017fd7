"""`--new-tokens alias`: within each sequence, new symbols are renamed to spare ids."""

from dataclasses import replace

from ...forgetting.aliasing import MATCHED, Order
from ..plan import RunPlan
from .treatment import RANKED_ALIASES, OpenTreatment


class Aliases(OpenTreatment):
    def order(self) -> Order:
        return self.settings.alias_order

    def spare(self) -> int:
        """The number of aliases.

        A symbol that keeps one alias needs its own, and a line may hold nothing else.
        """
        length = self.settings.length
        return min(RANKED_ALIASES, length) if self.order() in MATCHED else length

    def amended(self, run: RunPlan) -> RunPlan:
        run = super().amended(run)
        return replace(run, row=run.row | {"alias_order": self.order()})
