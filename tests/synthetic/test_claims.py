"""The criteria, on made-up metrics: a world as the paper tells it, and small changes to it."""

from itertools import chain, product
from pathlib import Path
from random import Random

import pandas as pd
import pytest

from dualprocess import InputError
from dualprocess.results import Results
from dualprocess.studies import claims
from dualprocess.synthetic.paper import figures
from dualprocess.synthetic.paper.criteria import CLAIMS, judged
from dualprocess.synthetic.paper.design import AUTHORS, LABS, SCALES, SKEWS, Arm
from dualprocess.synthetic.paper.evidence import Evidence, NotRun
from dualprocess.synthetic.paper.settings import FIGURES
from dualprocess.synthetic.paper.verdicts import tally

STEPS = [0, 100, 200, 1000]
EVERY_CLAIM = pytest.mark.parametrize("claim", CLAIMS, ids=lambda claim: claim.statement)
DRAWS = ["unseen", "unseen_fresh"]


def as_told(arm, metric):
    """A value, or one for each of STEPS."""
    if arm.kind in ("vanilla", "control"):
        memory = 0.5 + arm.alpha / 4 if arm.alpha else 0
        memory = {0: 1, 0.01: 0.95, 0.1: memory, 0.5: 0}[arm.ambiguity]
        memory = 1 if arm.vocab_factor < 1 else memory
        tail = arm.alpha < 1.5 / arm.vocab_factor
        values = dict.fromkeys(DRAWS, (0, 0.9, 0.3, 0)) | {"dual": 0, "val": 1}
        values |= {"tail": tail, "decile_9": tail, "tail_in_context": tail and arm.ambiguity > 0}
        values |= {"probe_head": [0.5, 0.5, 0.8, 1], "unseen_wide": 0}
    else:
        memory = 0.85 - arm.n / 50_000 if arm.n else float(arm.kind == "aliasing")
        values = dict.fromkeys([*DRAWS, "tail_in_context", "decile_9"], 1)
        values |= {"dual": memory, "unseen_wide": 0.3, "probe_tail": 0.5}
        values |= {"probe_head": 0.9 if arm.n else 0.5}
    values |= {"unseen_uniform": 0, "head_dual": values["dual"]}
    for head in ("head", "frequent"):
        values |= {f"{head}_in_weights": memory, f"{head}_in_context": 1 - memory}
    return values[metric]


def verdicts(claim, world):
    return [row["verdict"] for row in claim.judge(world)]


def named(words):
    (claim,) = (claim for claim in CLAIMS if words in claim.statement)
    return claim


class World(Evidence):
    scale = SCALES["full"]

    def __init__(self, change=None, missing=()):
        self.change, self.missing, self.read = change or {}, missing, set()

    def finished(self, arm):
        return arm not in self.missing and arm.resets in (None, AUTHORS)

    def curve(self, arm, metric):
        if not self.finished(arm):
            raise NotRun
        self.read.add((arm, metric))
        return pd.Series(self.change.get((arm, metric), as_told(arm, metric)), STEPS, float)


@EVERY_CLAIM
def test_each_criterion_can_hold_and_can_fail(claim):
    world = World()
    assert set(verdicts(claim, world)) == {"holds"}
    # Each metric that it reads can fail it, in one arm or in all.
    for metric in {metric for _, metric in world.read}:
        keys = [key for key in world.read if key[1] == metric]
        changes = product([keys, *([key] for key in keys)], (0, 1))
        worlds = (World(dict.fromkeys(chosen, value)) for chosen, value in changes)
        assert any("does not hold" in verdicts(claim, one) for one in worlds), metric


@EVERY_CLAIM
def test_the_figures_train_all_that_a_claim_reads(claim):
    claim.judge(world := World())
    trained = {
        arm for number in (*FIGURES, figures.CORE) for arm in figures.arms(number, SCALES["full"])
    }
    assert {arm for arm, _ in world.read} <= trained


@EVERY_CLAIM
def test_a_verdict_from_some_runs_is_the_one_that_all_would_give(claim):
    claim.judge(world := World())
    keys, random = sorted(world.read, key=str), Random(0)
    for _ in range(8):
        change = {key: random.choice([0, 0.6, 1]) for key in keys if random.random() < 0.3}
        missing = {arm for arm, _ in keys if random.random() < 0.15}
        found, whole = verdicts(claim, World(change, missing)), verdicts(claim, World(change))
        for verdict, wanted in zip(found, whole, strict=True):
            assert verdict in ("not run", "misses as run", wanted)


def test_one_searched_pair_can_prove_a_claim_and_its_miss_is_printed_as_one():
    claim = named("from 1 up")
    missing = {arm for alpha in SKEWS for arm in AUTHORS.searched(alpha)[1:]}
    row = claim.judge(World(missing=missing))[0]
    assert row["verdict"] == "holds" and "from 3 of 12 runs" in row["measured"]
    row = claim.judge(World({(AUTHORS.searched(1.2)[0], "head_dual"): 0.02}, missing))[0]
    assert row["verdict"] == "misses as run"
    assert row["measured"].startswith("0.84 / 0.02 / 0.84") and "k 10, N 500" in row["measured"]


def test_the_kinder_metric_does_not_decide_a_claim():
    rows = named("is transient").judge(World({(Arm(1.2), "unseen_fresh"): 0}))
    assert [(row["setting"], row["verdict"], row["overall"]) for row in rows] == [
        ("fresh random rows", "does not hold", "depends"),
        ("rows as training left them", "holds", "depends"),
    ]


def test_each_claim_counts_once_and_ours_count_apart():
    table = judged(World())
    assert len(table) > len(CLAIMS)
    assert tally(table, "ours") == {"holds": 5}
    assert tally(table, "paper") == {"holds": len(CLAIMS) - 5}


def test_a_claim_about_common_tokens_is_judged_on_both_heads():
    for claim in (claim for claim in CLAIMS if claim.section != "ours"):
        claim.judge(world := World())
        metrics = {metric for _, metric in world.read}
        for kind in ("in_weights", "in_context"):
            assert (f"head_{kind}" in metrics) == (f"frequent_{kind}" in metrics), claim.statement


def folder(values, statuses=("finished", "finished"), kind="paper"):
    """`values` maps (arm, metric) to a final value for each of two seeds."""
    runs = {arm: [SCALES["full"].run(arm, seed) for seed in (0, 1)] for arm, _ in values}
    rows = [
        {"run": run.name, **run.row(), "status": status, "last_step": 10}
        for seeds in runs.values()
        for run, status in zip(seeds, statuses, strict=True)
    ]
    metrics = [
        (run.name, 10, None, metric, value)
        for (arm, metric), pair in values.items()
        for run, value in zip(runs[arm], pair, strict=True)
    ]
    return results_of(rows, metrics, kind)


def results_of(rows, metrics, kind="paper"):
    return Results(
        Path("made-up"),
        {"kind": kind, "settings": {"scale": "full", "seed": [0]}},
        pd.DataFrame(rows),
        pd.DataFrame(metrics, columns=["run", "step", "layer", "metric", "value"]),
    )


def test_seeds_are_averaged_and_the_rest_is_not_run():
    table = claims(folder({(Arm(1.5), "tail"): (0.1, 0.5)}))
    judged = table[table["verdict"] != "not run"]
    assert judged[["claim", "measured", "verdict"]].to_numpy().tolist() == [
        ["With high skew, rare tokens fail", "0.30", "does not hold"]
    ]


def test_a_seed_that_diverged_is_not_passed_over():
    results = folder({(Arm(1.5), "tail"): (0, 0)}, ("finished", "diverged"))
    with pytest.raises(NotRun):
        Evidence(results).final(Arm(1.5), "tail")
    assert set(claims(results)["verdict"]) == {"not run"}


def test_the_search_takes_the_highest_dual_then_the_highest_parts():
    arms, parts = (
        AUTHORS.searched(1.5),
        ("unseen", "frequent_in_weights", "tail_in_context", "dual"),
    )
    scores = [
        (1, 0.1, 1, 0.1),
        (0.3, 0.3, 0.3, 0.3),
        (0.3, 0.9, 0.3, 0.3),
    ]  # The fourth is missing.
    values = {
        (arm, part): (value, value)
        for arm, finals in zip(arms, scores, strict=False)
        for part, value in zip(parts, finals, strict=True)
    }
    assert Evidence(folder(values)).best(arms) == arms[2]


def test_a_value_is_printed_with_the_digits_that_decide_it():
    (row,) = named("learns the task").judge(World({(Arm(1.2), "val"): 0.9496}))
    assert (row["verdict"], row["measured"]) == ("does not hold", "1.00 / 1.00 / 0.9496 / 1.00")


def test_a_preference_that_vanilla_lacks_cannot_be_kept():
    rows = named("Almost 90%").judge(World({(Arm(1.5), "head_in_weights"): 0.01}))
    assert (rows[0]["verdict"], rows[-1]["verdict"]) == ("does not hold", "holds")


def test_a_claim_is_judged_half_way_too():
    def fading(arm):
        run = SCALES["full"].run(arm, 0)
        row = {"run": run.name, **run.row(), "status": "finished", "last_step": 62_500}
        return row, [(run.name, 31_250, None, "dual", 0.8), (run.name, 62_500, None, "dual", 0.1)]

    rows, metrics = zip(*(fading(AUTHORS.temporary(alpha)) for alpha in SKEWS), strict=True)
    found = named("from 1 up").judge(Evidence(results_of(rows, list(chain(*metrics)))))
    assert [(row["setting"].split(", ")[-1], row["verdict"]) for row in found[-2:]] == [
        ("at the end", "misses as run"),
        ("half-way", "holds"),
    ]


def test_the_labs_resets_are_never_taken_for_the_authors():
    table = claims(folder({(LABS.active(alpha), "unseen"): (1, 1) for alpha in SKEWS}))
    rows = table[table["claim"] == "Active forgetting keeps structural learning"]
    assert rows[["setting", "verdict"]].to_numpy().tolist() == [
        [AUTHORS.words, "not run"],
        [LABS.words, "holds"],
    ]


def test_other_folders_are_refused():
    with pytest.raises(InputError, match="not written by the paper command"):
        claims(folder({}, kind="synthetic"))
