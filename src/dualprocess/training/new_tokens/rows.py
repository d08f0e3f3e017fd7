"""`--new-tokens rows`: each new symbol of a sequence has a random row."""

from dataclasses import replace

from torch import Tensor

from ...common.labels import IGNORED
from ...forgetting.aliasing import Aliased
from ...integrations.transformers import ForgettingCallback
from ...models.predictions import Batch
from ..data.vocabulary import spare_ids
from ..plan import RunPlan
from .treatment import OpenTreatment


class RandomRows(OpenTreatment):
    def spare(self) -> int:
        return self.settings.length

    def example(self, tokens: Tensor, real: Tensor, aliased: Aliased) -> Batch:
        """A first use is predicted by its own row too, as in a model that forgets."""
        ids = aliased.input_ids
        return {"input_ids": ids[:, :-1], "labels": ids.where(real, IGNORED)[:, 1:]}

    def amended(self, run: RunPlan) -> RunPlan:
        """The spare rows are drawn anew at every step, so that nothing is ever learned in them."""
        settings, tokenizer = self.settings, run.data.tokenizer
        if settings.steps == 1:  # Its one step has the rows that the model starts with.
            return super().amended(run)
        others = set(range(len(tokenizer))) - set(spare_ids(tokenizer))
        std = run.facts(settings.steps)["std"]
        redrawing = ForgettingCallback(every=1, std=std, keep=others, seed=settings.seed)
        return replace(super().amended(run), callbacks=[*run.callbacks, redrawing])
