"""All layers' probes, fitted together, against scikit-learn on one layer at a time."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dualprocess import InputError
from dualprocess.probing.fitting import logistic
from dualprocess.probing.fitting.logistic import fit_logistic


def problem(classes):
    """Skewed classes; layers from useless to separable; correlated, offset, constant features."""
    draw = np.random.default_rng(classes)
    shares = 1 / np.arange(1, classes + 1) ** 1.5
    labels = draw.choice(classes, 1_500, p=shares / shares.sum())
    centres, mixing = draw.normal(size=(classes, 24)), draw.normal(size=(24, 24))
    layers = [(s * centres[labels] + draw.normal(size=(1_500, 24))) @ mixing for s in (0, 0.3, 3)]
    x = np.stack(layers, 1) * 10 ** draw.uniform(-2, 2, 24)
    x[..., 0] = 500 + 5 * draw.normal(size=(1_500, 3))
    x[..., 1], x[..., 2] = 0.1, 0
    return torch.tensor(x, dtype=torch.float32), labels


def reference(x, labels, c=0.01):
    pipeline = make_pipeline(StandardScaler(), LogisticRegression(C=c, tol=1e-10, max_iter=2_000))
    return pipeline.fit(x.double().numpy(), labels).predict_proba(x.double().numpy())


@pytest.mark.parametrize("classes", [2, 7])
def test_every_layer_agrees_with_scikit_learn(planted, monkeypatch, classes):
    monkeypatch.setattr("dualprocess.probing.vectors._CHUNK_BYTES", 1)
    x, labels = problem(classes)
    vectors = planted({("w",) * len(x): x})
    rows = np.random.default_rng(0).permutation(len(x))
    usual = fit_logistic(vectors, rows, labels[rows])
    tight = fit_logistic(vectors, rows, labels[rows], tolerance=1e-7)
    predicted = usual.predict(vectors, np.arange(len(x)))
    shares = tight.logits(x.transpose(0, 1)).softmax(1).mT.numpy()
    for layer in range(3):
        wanted = reference(x[:, layer], labels)
        assert abs(shares[layer] - wanted).max() < 3e-3
        assert (predicted[layer] == wanted.argmax(1)).mean() > 0.98
    # The control: half the penalty would not pass.
    assert abs(shares[1] - reference(x[:, 1], labels, c=0.02)).max() > 0.02


def test_a_layer_that_knows_nothing_answers_the_majority(planted):
    vectors = planted({("w",) * 50: torch.ones(50, 2, 4)})
    probe = fit_logistic(vectors, np.arange(50), (np.arange(50) > 10).astype(int))
    assert (probe.predict(vectors, np.arange(50)) == 1).all()


def test_a_fit_that_is_cut_short_says_so(planted, monkeypatch):
    monkeypatch.setattr(logistic, "_MAX_PASSES", 1)
    x, labels = problem(7)
    with pytest.raises(InputError, match="did not converge"):
        fit_logistic(planted({("w",) * len(x): x}), np.arange(len(x)), labels)
