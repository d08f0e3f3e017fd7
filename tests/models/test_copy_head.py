"""The copy head and its odds, against a version that takes one place at a time."""

import math
from collections import Counter

import pytest
import torch

from dualprocess import CopyHead, InputError

VOCAB, WIDTH, SIZE, UNKNOWN, START = 6, 5, 8, 0, 1


def turned(vector, place):
    vector, quarter = vector.clone(), SIZE // 4
    for at in range(quarter):
        angle, x, y = place * 1_000 ** (-at / quarter), *vector[[at, at + quarter]].clone()
        vector[at] = x * math.cos(angle) - y * math.sin(angle)
        vector[at + quarter] = x * math.sin(angle) + y * math.cos(angle)
    return vector


def by_hand(head, hidden, logits, line, at):
    """The probability of each token after `line[: at + 1]`."""
    query, key, earlier, later, weights = head.project(hidden).split([SIZE] * 4 + [10], -1)
    mass = Counter(dict(enumerate(logits[at].exp())))
    for place, token in enumerate(line[: at + 1]):
        if token in (UNKNOWN, START):
            continue
        gap = at + 1 - place
        matches = [
            place >= n and line[place - n : place] == line[at + 1 - n : at + 1] for n in (1, 2, 3)
        ]
        features = [math.log(gap), gap == 1, gap == 2, 1, token >= VOCAB]
        features += [math.log(line[: place + 1].count(token)), *matches]
        features += [token not in line[place + 1 : at + 1]]
        own = (
            key[place] + (earlier[place - 1] if place else 0) + (later[place + 1] if gap > 1 else 0)
        )
        score = turned(query[at], at) @ turned(own, place) / SIZE**0.5
        mass[token] = mass[token] + (score + weights[at] @ torch.tensor(features)).exp()
    return {token: value / sum(mass.values()) for token, value in mass.items()}


def drawn(seed, length=14):
    torch.manual_seed(seed)
    head = CopyHead(WIDTH, unknown=UNKNOWN, ignore=[START], size=SIZE)
    torch.nn.init.normal_(head.project.weight, std=0.4)
    tokens = torch.tensor([2, 2, 3, 40, 40, 41])[torch.randint(6, (2, length + 1))]
    tokens[0, 0] = START
    hidden, logits = (torch.randn(2, length, size, requires_grad=True) for size in (WIDTH, VOCAB))
    return head, hidden, logits, tokens


@pytest.mark.parametrize("seed", range(3))
def test_probabilities_losses_and_gradients(seed):
    head, hidden, logits, tokens = drawn(seed)
    odds, slow = head(hidden, logits, tokens[:, :-1]), []
    best, chances = odds.top(100)
    for row, line in enumerate(tokens.tolist()):
        for at in range(len(line) - 1):
            wanted = by_hand(head, hidden[row], logits[row], line, at)
            slow.append(-wanted.get(line[at + 1], wanted[UNKNOWN]).log())
            pairs = zip(best[row, at].tolist(), chances[row, at].tolist(), strict=True)
            found = {token: p for token, p in pairs if p} | {UNKNOWN: odds.new[row, at].item()}
            assert found == pytest.approx({k: p.item() for k, p in wanted.items()}, rel=1e-3)
    fast, slow = odds.losses(tokens[:, 1:]).flatten(), torch.stack(slow)
    torch.testing.assert_close(fast, slow, atol=1e-4, rtol=1e-4)
    inputs = [hidden, logits, *head.parameters()]
    gradients = (torch.autograd.grad(losses.sum(), inputs) for losses in (fast, slow))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("count", [1, 2, 4])
def test_the_first_few_guesses_are_the_start_of_the_whole_ranking(count):
    head, hidden, logits, tokens = drawn(count)
    logits = 3 * logits
    logits[0, :, UNKNOWN] = 9  # The best row, and never a guess.
    odds = head(hidden, logits, tokens[:, :-1])
    for few, whole in zip(odds.top(count), odds.top(100), strict=True):
        torch.testing.assert_close(few, whole[..., :count])


def test_ignored_targets_and_lines_of_one_token_have_finite_gradients():
    head, hidden, logits, tokens = drawn(0, length=1)
    losses = head(hidden, logits, tokens[:, :1]).losses(torch.tensor([[99], [-100]]))
    losses.sum().backward()
    assert losses[0] > 0 and losses[1] == 0 and hidden.grad.isfinite().all()


def test_shapes_that_do_not_fit_are_named():
    head, hidden, logits, tokens = drawn(0)
    with pytest.raises(InputError, match=r"\(2, 15\)"):
        head(hidden, logits, tokens)


@pytest.mark.parametrize("shape", [(2, 1), (3,), (1, 3), (2, 3, 1)])
def test_targets_of_another_shape_are_refused(shape):
    tokens = torch.ones(2, 3, dtype=torch.long)
    odds = CopyHead(4, unknown=0)(torch.zeros(2, 3, 4), torch.zeros(2, 3, 5), tokens)
    with pytest.raises(InputError, match=r"targets must have the shape \(2, 3\)"):
        odds.losses(torch.ones(shape, dtype=torch.long))
