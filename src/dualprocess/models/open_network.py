"""A model of symbols, run together with its treatment of new ones."""

from torch import Tensor
from transformers import PreTrainedConfig, PreTrainedTokenizerBase

from ..common.labels import IGNORED
from .network import Network
from .open_model import OpenModel


def is_open(config: PreTrainedConfig) -> bool:
    """Whether it was trained with `--new-tokens`."""
    return "reading" in getattr(config, "dualprocess", {})


class OpenNetwork(Network):
    """A network that takes true ids, and predicts with its copy head or its aliases."""

    def __init__(self, model: OpenModel, tokenizer: PreTrainedTokenizerBase) -> None:
        super().__init__(model.body, tokenizer, decoder=True)
        self._whole = model.eval()

    def _guesses(
        self, ids: Tensor, labels: Tensor, options: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        assert options is None, "these models are tested on their own metrics"
        asked = labels != IGNORED
        odds = self._whole.odds(ids, asked)
        return odds.losses(labels[asked]), odds.top()[0][:, 0]
