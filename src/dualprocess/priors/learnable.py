"""A `TokenPrior` with parameters, which start at the fitted prior."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from ..forgetting.prior import TokenPrior, parts_of
from ..forgetting.prior_gaussian import LearnableGaussian

_IN_DEVIATIONS, _IN_NATS = 3.0, 5.0  # How far a unit of a parameter moves a row, or its logit.


class LearnablePrior(nn.Module):
    """Draws both forms of new words, differentiably.

    Beside the Gaussian's own parameters it has a few that every example informs, and that are
    therefore learnt within a few steps: the spread of each part, and each form's usual logit.
    """

    constant: Tensor
    fitted_unspaced: Tensor

    def __init__(self, fitted: TokenPrior, constant: Tensor) -> None:
        """Added to an output row, `constant` raises its logit by about one in every context."""
        super().__init__()
        self._fitted = fitted
        self.output = "output" if "output" in fitted.widths else "input"
        """The part that the output layer reads."""
        self.gaussian = LearnableGaussian(fitted.mean, _principal_root(fitted.root))
        self.register_buffer("constant", torch.zeros_like(fitted.mean))
        self.register_buffer("fitted_unspaced", fitted.unspaced)
        parts_of(fitted, self.constant)[self.output].copy_(constant)
        self.unspaced = nn.Parameter(torch.zeros_like(fitted.mean))
        self.spreads = nn.Parameter(torch.zeros(len(fitted.widths)))
        self.logits = nn.Parameter(torch.zeros(2))

    def forward(self, noise: Tensor) -> dict[str, Tensor]:
        """By part, `[..., 2 * words, width]` rows for noise `[..., words, width]`.

        Each word has two rows in turn: with the space before it, and without.
        """
        mean, scaling, spreads, unspaced = self._current()
        spaced = mean + (noise @ scaling @ self.gaussian.root) * spreads
        return parts_of(self._fitted, torch.stack([spaced, spaced + unspaced], -2).flatten(-3, -2))

    def logits_over_draws(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """At each state a new word's logit is Gaussian. These are its mean and its deviation.

        The mean is `[states, 2]`, for the two forms, and the deviation `[states]`.
        """
        mean, scaling, spreads, unspaced = self._current()
        means = self._scores(states, torch.stack([mean, mean + unspaced]))
        along_root = self._scores(states, self.gaussian.root * spreads)
        return means, (along_root @ scaling.T).norm(dim=1)

    @torch.no_grad()
    def prior(self) -> TokenPrior:
        """What has been learnt so far."""
        mean, scaling, spreads, unspaced = self._current()
        root = (scaling @ self.gaussian.root) * spreads
        return replace(self._fitted, mean=mean.cpu(), root=root.cpu(), unspaced=unspaced.cpu())

    def _current(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """A draw is `mean + (noise @ scaling @ root) * spreads`; its bare form adds `unspaced`."""
        gaussian, raised = self.gaussian, _IN_NATS * self.logits[:, None] * self.constant
        widths = torch.tensor(list(self._fitted.widths.values()), device=self.spreads.device)
        unspaced = self.fitted_unspaced + _IN_DEVIATIONS * self.unspaced @ gaussian.root
        spreads = self.spreads.exp().repeat_interleave(widths)
        return gaussian.centre() + raised[0], gaussian.scaling(), spreads, unspaced + raised[1]

    def _scores(self, states: Tensor, draws: Tensor) -> Tensor:
        return logits_of(states, parts_of(self._fitted, draws), self.output)


def logits_of(states: Tensor, parts: dict[str, Tensor], output: str) -> Tensor:
    """`[..., states, rows]`, from the part called `output` and the bias, if there is one."""
    logits = states @ parts[output].mT
    return logits + parts["bias"].mT if "bias" in parts else logits


def _principal_root(root: Tensor) -> Tensor:
    """A root of the same covariance along its principal axes, where each gain has a meaning."""
    variances, axes = torch.linalg.eigh(root.T @ root)
    signs = axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()  # They are arbitrary.
    return (axes * signs * variances.clamp(min=0).sqrt()).T.contiguous()
