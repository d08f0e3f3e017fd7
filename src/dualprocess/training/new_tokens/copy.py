"""`--new-tokens copy`: the body reads aliases, and a head points back at the true symbols."""

from torch import Tensor

from ...common.labels import IGNORED
from ...forgetting.aliasing import Aliased
from ...models.open_model import NEW
from ...models.predictions import Batch
from .treatment import RANKED_ALIASES, OpenTreatment

_HIDDEN = 2 * NEW
"""Added to a renamed token's id. A known token that training hides must look new to the head, and
its id plus `NEW` could be that of a symbol of the same line which really is new."""


class Copying(OpenTreatment):
    def spare(self) -> int:
        return min(RANKED_ALIASES, self.settings.length)

    def example(self, tokens: Tensor, real: Tensor, aliased: Aliased) -> Batch:
        """The head compares true ids, so it gets them as `tokens` and `labels`."""
        tokens = tokens.where(~aliased.new, tokens + _HIDDEN)
        labels = tokens.where(real, IGNORED)[:, 1:]
        return {"input_ids": aliased.input_ids[:, :-1], "tokens": tokens[:, :-1], "labels": labels}
