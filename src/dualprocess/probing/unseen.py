"""The vectors that stand for tokens which a model has never seen."""

from functools import cached_property

from torch import Tensor

from ..forgetting.prior import TokenPrior
from ..models.network import Network, Unseen

FIRST_OF_PRIOR = 2**24
"""Vectors with numbers from here on come from the prior. No set has so many random ones."""


class UnseenTokens(Unseen):
    """Random vectors, as of `Unseen`, and draws from the prior that is fitted to the model."""

    def __init__(self, network: Network, std: float | str | None, seed: int) -> None:
        super().__init__(network, std, seed)
        self._network, self._seed = network, seed

    @cached_property
    def _prior(self) -> TokenPrior:
        network = self._network
        return TokenPrior.fit(network.model, network.tokenizer, tables=network.embeddings)

    def __call__(self, numbers: Tensor) -> Tensor:
        vectors = super().__call__(numbers)
        of_prior = numbers >= FIRST_OF_PRIOR
        if of_prior.any():
            drawn = self._prior.draw(numbers[of_prior], seed=self._seed, use="probe")
            vectors[of_prior] = drawn["input"].to(vectors)
        return vectors
