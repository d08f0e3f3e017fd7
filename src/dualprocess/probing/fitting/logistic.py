"""Logistic probes for all layers at once, fitted in passes over vectors on disk.

Each layer's problem is scikit-learn's `LogisticRegression(C=0.01)` on standardised inputs. They
share each pass over the data, but every layer has its own L-BFGS history and step length.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...common.errors import InputError
from ..vectors import Vectors

C = 0.01
_TOLERANCE = 5e-4  # The share of the objective that a further step may still expect to gain.
_MAX_PASSES = 1_000  # Real models take 10 to 45.
_HISTORY = 10
_COVARIANCE_ROWS = 4_096


@dataclass(frozen=True)
class LinearProbe:
    """Weights `[layers, classes, width]` and biases `[layers, classes, 1]`, for raw vectors."""

    weights: Tensor
    biases: Tensor

    def logits(self, vectors: Tensor) -> Tensor:
        """`[layers, classes, rows]`."""
        return torch.baddbmm(self.biases, self.weights, vectors.mT)

    def predict(self, vectors: Vectors, rows: np.ndarray) -> np.ndarray:
        """The class of each row: `[layers, rows]`."""
        parts = [self.logits(chunk).argmax(1) for _, chunk in vectors.chunks(rows)]
        return torch.cat(parts, dim=1).cpu().numpy()


def moments(vectors: Vectors, rows: np.ndarray) -> tuple[Tensor, Tensor]:
    """The mean and standard deviation of each feature: `[layers, 1, width]`."""
    origin = vectors.read(rows[:1])  # Sums about a data point do not cancel.
    total, squares = torch.zeros(2, *origin.shape, dtype=torch.float64)
    for _, chunk in vectors.chunks(rows):
        total += chunk.sub_(origin).sum(1, keepdim=True).cpu()
        squares += chunk.square_().sum(1, keepdim=True).cpu()
    mean = total / len(rows)
    deviation = (squares / len(rows) - mean**2).clamp_(min=0).sqrt_()
    return origin + mean.to(origin), deviation.to(origin)


class _Problem:
    """The objective over parameters `[layers, classes, width + 1]`, the bias last."""

    def __init__(self, vectors: Vectors, rows: np.ndarray, labels: np.ndarray) -> None:
        order = np.argsort(rows, kind="stable")
        self.vectors, self.rows = vectors, rows[order]
        self.labels = torch.from_numpy(labels[order]).long().to(vectors.device)
        self.classes = int(labels.max()) + 1
        # A softmax over two classes is scikit-learn's one logit under twice the penalty.
        self.penalty = (2 if self.classes == 2 else 1) / C
        self.mean, deviation = moments(vectors, self.rows)
        # A feature that varies by rounding alone is constant.
        self.scale = torch.where(deviation > 1e-4 * self.mean.abs() + 1e-12, 1 / deviation, 0)
        sample = self.rows[:: max(len(rows) // _COVARIANCE_ROWS, 1)]
        covariance = self.mean.new_zeros(vectors.layers, vectors.width, vectors.width)
        for _, chunk in vectors.chunks(sample):
            chunk.sub_(self.mean).mul_(self.scale)
            covariance.baddbmm_(chunk.mT, chunk, alpha=1 / len(sample))
        spectrum, axes = torch.linalg.eigh(covariance.cpu())
        self.spectrum, self.axes = spectrum.clamp(min=0)[:, None].to(self.mean), axes.to(self.mean)

    def start(self) -> Tensor:
        """The best answer that ignores the vectors."""
        start = self.mean.new_zeros(self.vectors.layers, self.classes, self.vectors.width + 1)
        start[..., -1] = (self.labels.bincount() / len(self.labels)).log()
        return start

    def probe(self, parameters: Tensor) -> LinearProbe:
        weights = parameters[..., :-1] * self.scale
        return LinearProbe(weights, parameters[..., -1:] - weights @ self.mean.mT)

    def evaluate(self, parameters: Tensor, layers: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
        """In one pass: the objective, its gradient, and the curvature by class, of `layers`.

        It works on the vectors as they are stored, a layer at a time, which then stays in cache.
        """
        mean = (self.mean - self.vectors.origin) / self.vectors.unit
        scale, weights = self.scale * self.vectors.unit, parameters[..., :-1]
        scaled = weights * scale
        biases = parameters[..., -1:] - scaled @ mean.mT
        slopes = torch.zeros_like(scaled)
        errors, curvature = torch.zeros_like(biases), torch.zeros_like(biases)
        loss = torch.zeros(len(parameters), dtype=torch.float64)
        for part, chunk in self.vectors.chunks(self.rows, stored=True):
            right = self.labels[part][None]
            ones, losses = mean.new_ones(right.shape), mean.new_zeros(len(parameters))
            for layer in layers:
                vectors = chunk[layer].float()
                logs = torch.addmm(biases[layer], scaled[layer], vectors.T).log_softmax(0)
                losses[layer] = -logs.gather(0, right).sum()
                shares = logs.clamp_(min=-30).exp_()  # Denormal numbers are slow to multiply.
                curvature[layer] += (shares * (1 - shares)).sum(1, keepdim=True)
                shares.scatter_add_(0, right, -ones)
                errors[layer] += shares.sum(1, keepdim=True)
                slopes[layer].addmm_(shares, vectors)
            loss += losses.cpu()
        slopes = (slopes - errors * mean) * scale + self.penalty * weights
        loss += self.penalty / 2 * weights.square().sum((1, 2)).cpu()
        return loss, torch.cat([slopes, errors], dim=2), curvature

    def precondition(self, gradient: Tensor, curvature: Tensor) -> Tensor:
        """Divide by the Hessian that each class would have if all rows were equally uncertain."""
        turned = gradient[..., :-1] @ self.axes / (curvature * self.spectrum + self.penalty)
        return torch.cat([turned @ self.axes.mT, gradient[..., -1:] / (curvature + 1)], dim=2)


def fit_logistic(
    vectors: Vectors, rows: np.ndarray, labels: np.ndarray, *, tolerance: float = _TOLERANCE
) -> LinearProbe:
    """A probe for each layer, from the `rows` of `vectors` to `labels`: 0, 1, ... without gaps."""
    problem = _Problem(vectors, rows, labels)
    point = problem.start()
    loss, gradient, curvature = problem.evaluate(point, range(len(point)))
    history: deque[tuple[Tensor, Tensor, Tensor]] = deque(maxlen=_HISTORY)
    length = torch.ones(len(point), dtype=torch.float64)
    done = torch.zeros(len(point), dtype=torch.bool)
    for _ in range(_MAX_PASSES):
        direction = _direction(problem, gradient, curvature, history)
        slope = _dot(gradient, direction).flatten().cpu()
        done |= (-slope < tolerance * loss) | (length < 1e-4)
        if done.all():
            return problem.probe(point)
        active = (~done).nonzero().flatten().tolist()
        step = direction * _by_layer(length.where(~done, 0).float(), point)
        new_loss, new_gradient, new_curvature = problem.evaluate(point + step, active)
        better = ~done & (new_loss <= loss + 1e-4 * length * slope)  # Armijo's condition.
        taken = _by_layer(better, point)
        step, change = step * taken, (new_gradient - gradient).where(taken, 0)
        agreement = _dot(step, change)
        history.append((step, change, (1 / agreement).where(agreement > 1e-12, 0)))
        # A layer that overshot tries the least of the parabola through what it knows.
        least = -slope * length / (2 * (new_loss - loss - slope * length))
        length = torch.where(better, 1, length * least.nan_to_num(0).clamp(0.1, 0.5))
        point, loss = point + step, new_loss.where(better, loss)
        gradient = new_gradient.where(taken, gradient)
        curvature = new_curvature.where(taken, curvature)
    raise InputError(f"a probe did not converge in {_MAX_PASSES:,} passes; try other --sentences")


def _direction(
    problem: _Problem,
    gradient: Tensor,
    curvature: Tensor,
    history: deque[tuple[Tensor, Tensor, Tensor]],
) -> Tensor:
    """L-BFGS's two loops. A rejected step stands in the history as zeros, and does nothing."""
    direction, shares = -gradient, []
    for step, change, inverse in reversed(history):
        shares.append(inverse * _dot(step, direction))
        direction.addcmul_(shares[-1], change, value=-1)
    direction = problem.precondition(direction, curvature)
    if history:
        step, change, inverse = history[-1]
        fitted = inverse * _dot(change, problem.precondition(change, curvature))
        direction /= fitted.where(fitted > 0, 1)
    for (step, change, inverse), share in zip(history, reversed(shares), strict=True):
        direction.addcmul_(share - inverse * _dot(change, direction), step)
    return direction


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum((1, 2), keepdim=True)


def _by_layer(values: Tensor, like: Tensor) -> Tensor:
    return values.to(like.device)[:, None, None]
