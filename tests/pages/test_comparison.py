import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from dualprocess.common.methods import Method
from dualprocess.pages.comparison import Estimate, Gap, differences, obstacle, replicates, verdict
from dualprocess.pages.views import RunView


def run(score=0.5, inputs=None, **settings):
    settings = {"run": "r", "seed": 0, "status": "finished", "lr": 0.1} | settings
    curves = pd.DataFrame({"score": [score]})
    return RunView(settings["run"], Path(), settings, Method(), curves, inputs or {})


@pytest.mark.parametrize("seed", range(5))
def test_intervals_are_those_of_scipy(seed):
    random = np.random.default_rng(seed)
    ones, others = random.normal(size=3 + seed), random.normal(scale=3, size=4)
    welch = stats.ttest_ind(ones, others, equal_var=False).confidence_interval()
    gap = Gap.between(Estimate.of_mean(ones), Estimate.of_mean(others), 0)
    assert gap.reach == pytest.approx((welch.high - welch.low) / 2)
    paired = stats.ttest_rel(ones[:3], others[:3]).confidence_interval()
    assert Gap.paired(ones[:3], others[:3], 0).reach == pytest.approx(
        (paired.high - paired.low) / 2
    )


@pytest.mark.parametrize(
    ("one", "reach", "outcome"),
    [
        (0.7, 0.1, "better"),
        (0.6, 0.05, "better"),
        (0.3, 0.1, "worse"),
        (0.55, 0.01, "alike"),  # Real, but too small to matter.
        (0.52, 0.05, "alike"),
        (0.7, 0.3, "unclear"),
        (0.5, 0.2, "unclear"),
        (0.9, math.inf, "unclear"),
        (math.nan, 0.01, "unclear"),
    ],
)
def test_the_rule(one, reach, outcome):
    assert Gap(one, 0.5, reach, least=0.1).outcome == outcome
    turned = {"better": "worse", "worse": "better"}.get(outcome, outcome)
    assert Gap(one, 0.5, reach, least=0.1, lower_is_better=True).outcome == turned


def test_equal_methods_are_seldom_told_apart_and_unequal_ones_are():
    def told_apart(shift):
        pairs = np.random.default_rng(0).normal(size=(1_000, 2, 3))
        gaps = (Gap.between(Estimate.of_mean(a + shift), Estimate.of_mean(b), 0) for a, b in pairs)
        return np.mean([gap.outcome in ("better", "worse") for gap in gaps])

    assert told_apart(0) < 0.06 and told_apart(5) > 0.9


def test_a_perfect_share_of_few_cases_is_not_certain():
    assert Gap.between(Estimate.of_share(1, 5), Estimate.of_share(0.6, 5), 0).outcome == "unclear"


def test_few_seeds_get_the_usual_spread_unless_they_show_more():
    def error(*scores):
        (group,) = replicates([run(score, seed=seed) for seed, score in enumerate(scores)])
        return group.estimate("score", seed_spread=0.1).error

    assert [error(0.5), error(0.5, 0.5), error(0, 1)] == pytest.approx([0.1, 0.1 / 2**0.5, 0.5])
    assert error(0.49, 0.5, 0.51) == pytest.approx(0.01 / 3**0.5)


def test_any_setting_that_differs_is_an_obstacle():
    one, other = replicates([run(every=5, warmup=0.1, later=1), run(seed=1, warmup=0.2)])
    assert obstacle(one, other, {"every"}) == "they also differ in warmup, later"
    assert obstacle(one, other, {"every", "warmup", "later"}) == ""
    (stopped,) = replicates([run(status="unfinished")])
    assert obstacle(one, stopped, ()) == "r has not finished"


def test_contents_count_and_not_the_names_of_files():
    first = run(text="a.txt", tokens_digest="t1", inputs={"model_config": "x"})
    assert not differences(first, run(text="./b", tokens_digest="t1", inputs=first.inputs))
    edited = run(text="a.txt", tokens_digest="t2", inputs={"model_config": "y"})
    assert differences(first, edited) == ["their text or tokenizer", "model_config"]


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ((0.9, 0.5), "Forgetting helped, on a"),
        ((0.5, 0.1), "Forgetting did worse, on b"),
        ((0.9, 0.1), "A trade: forgetting helped on a, and did worse on b"),
        ((0.9, 0.57), "Forgetting helped, on a; on b we cannot tell"),
        ((0.5, 0.57), "Cannot tell whether forgetting helped: the gap on b could be noise"),
        ((0.5, 0.5), "Forgetting made no difference that matters"),
    ],
)
def test_the_verdict(values, words):
    gaps = {name: Gap(value, 0.5, 0.08, 0.1) for name, value in zip("ab", values, strict=True)}
    assert verdict("forgetting", gaps) == words
    assert verdict("it", gaps, "no control") == "Cannot tell whether it helped: no control"
