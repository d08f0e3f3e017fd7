"""A Gaussian over rows, fitted to given rows and then learnt by gradient descent."""

import torch
from torch import Tensor, nn

from ..common.errors import InputError

_JITTER = 1e-4  # Added to the correlations' diagonal, so that fewer rows than columns will do.


def fit_gaussian(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The mean of `[count, width]` rows, and a root of their covariance, `root.T @ root`.

    It is Cholesky's root, which is unique: eigenvectors' signs differ from machine to machine.
    """
    if len(rows) < 2:
        raise InputError(f"a prior needs at least two rows to be fitted to, and got {len(rows)}")
    if not rows.isfinite().all():
        raise InputError("a prior cannot be fitted to rows that hold NaN or infinity")
    rows = rows.detach().double()
    mean, spread = rows.mean(0), rows.std(0)
    standard = (rows - mean) / spread.where(spread > 0, 1)
    correlation = standard.T @ standard / (len(rows) - 1)
    correlation.diagonal().add_(_JITTER)
    root = torch.linalg.cholesky(correlation, upper=True) * spread
    return mean.float(), root.float().contiguous()


class LearnableGaussian(nn.Module):
    """Turns standard normal noise into rows, differentiably. It starts as the given Gaussian.

        gaussian = LearnableGaussian(*fit_gaussian(rows))
        new_rows = gaussian(torch.randn(count, rows.shape[1]))

    The parameters act on the noise, before the root. So they are in standard deviations, and one
    learning rate suits every model: Adam at about 0.01.
    """

    mean: Tensor
    root: Tensor

    def __init__(self, mean: Tensor, root: Tensor) -> None:
        super().__init__()
        self.register_buffer("mean", mean)
        self.register_buffer("root", root)
        self.gain = nn.Parameter(torch.zeros_like(mean))
        self.shift = nn.Parameter(torch.zeros_like(mean))
        self.mixing = nn.Parameter(torch.zeros_like(root))

    def forward(self, noise: Tensor) -> Tensor:
        """`[..., width]` rows, for noise of the same shape."""
        moved = noise * (3 * self.gain).exp() + 3 * self.shift + 0.1 * noise @ self.mixing
        return self.mean + moved @ self.root

    def centre(self) -> Tensor:
        """The mean that has been learnt."""
        return self.mean + 3 * self.shift @ self.root

    def scaling(self) -> Tensor:
        """The matrix by which noise is multiplied before the root."""
        return (3 * self.gain).exp().diag() + 0.1 * self.mixing

    def folded(self) -> tuple[Tensor, Tensor]:
        """The mean and root of what has been learnt: `forward` is `mean + noise @ root`."""
        return self.centre(), self.scaling() @ self.root
