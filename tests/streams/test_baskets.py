"""With baskets, `fit` learns, scores and answers for the next one."""

import json
import math

import numpy as np
import pandas as pd
import pytest

from dualprocess import InputError, Predictor
from dualprocess.cli import main
from dualprocess.report import build
from dualprocess.report.assembly import findings
from dualprocess.streams.basket_features import basket_candidates
from dualprocess.streams.counts import BASKET_COUNTS
from dualprocess.streams.intake import take
from dualprocess.streams.model import TwoPaths
from dualprocess.streams.settings import FitSettings
from dualprocess.streams.study import fit
from tests.streams import shop
from tests.streams.shop import scores

ORDERS = shop.orders()
PAST, NEXT = ORDERS[ORDERS["time"] < 42], ORDERS[ORDERS["time"] >= 42]


def settings(**flags):
    return FitSettings(**shop.COLUMNS | flags, quiet=True)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    home = tmp_path_factory.mktemp("baskets")
    NEXT.to_csv(home / "next.csv", index=False)
    return fit(settings(ties="basket", dev=home / "next.csv"), frame=PAST, out=home / "fit")


def recall_and_ndcg(lists):
    """Of each user's ten items, against the next basket."""
    found = []
    for user, basket in NEXT.groupby("user")["item"].agg(set).items():
        worth = [1 / math.log2(rank + 2) for rank in range(10)]
        hits = [gain for gain, item in zip(worth, lists[user], strict=True) if item in basket]
        found.append((len(hits) / len(basket), sum(hits) / sum(worth[: len(basket)])))
    return np.mean(found, 0).tolist()


def test_the_report_scores_what_predict_gives_and_it_beats_the_most_bought(fitted):
    found, predictor = scores(fitted), Predictor.load(fitted.path)
    ours = recall_and_ndcg(predictor(PAST).groupby("group")["token"].agg(list))
    assert ours == pytest.approx([found["model", "recall@10"], found["model", "ndcg@10"]])
    everyone = PAST["item"].value_counts()
    most_bought = {
        user: (items.value_counts().reindex(everyone.index, fill_value=0) + everyone / len(PAST))
        .nlargest(10)
        .index
        for user, items in PAST.groupby("user")["item"]
    }
    rule = recall_and_ndcg(most_bought)
    assert rule == pytest.approx(
        [found["frequent", "recall@10"], found["frequent", "ndcg@10"]], abs=0.005
    )
    assert ours[0] > 1.1 * rule[0] and ours[1] > 1.1 * rule[1]
    assert next(iter(findings(fitted))).startswith("The model's recall at 10")
    assert "with nothing of it visible" in build(fitted.path).read_text("utf-8")


@pytest.mark.slow
def test_items_that_only_go_together_are_no_skill_unless_the_basket_is_open(tmp_path):
    kits = np.random.default_rng(0).integers(100, size=(100, 6))
    rows = [
        (user, f"{kit}{part}", week) for (user, week), kit in np.ndenumerate(kits) for part in "abc"
    ]
    frame = pd.DataFrame(rows, columns=["user", "item", "time"])
    results = fit(settings(ties="basket"), frame=frame, out=tmp_path)
    assert scores(results)["model", "recall@10"] < 0.12
    (answer,) = Predictor.load(tmp_path)([[["1a", "1b", "1c"], ["7b"]]], top=2, open_basket=True)
    assert {guess["token"] for guess in answer["next"]} == {"7a", "7c"}


def test_ties_are_asked_about_once(fitted, tmp_path):
    with pytest.raises(InputError, match=r"100% of the events.*--ties basket.*--ties rows"):
        fit(settings(), frame=PAST, out=tmp_path / "out")
    with pytest.raises(InputError, match=r"sorted by their ids.*--ties basket"):
        fit(settings(ties="rows"), frame=PAST, out=tmp_path / "out")
    with pytest.raises(InputError, match="predicts baskets"):
        fit(settings(ties="rows", update=fitted.path), frame=NEXT, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
    update = fit(FitSettings(update=fitted.path, quiet=True), frame=ORDERS, out=tmp_path / "out")
    assert scores(update)["model", "recall@10"] == scores(fitted)["model", "recall@10"]


@pytest.mark.parametrize("newest_first", [False, True])
def test_coarse_times_in_true_order_lose_nothing(by_event, tmp_path, newest_first):
    events = shop.table(shop.sessions(150))
    coarse = events.assign(time=events["time"] // 100)[:: -1 if newest_first else 1]
    with pytest.raises(InputError, match="--ties rows"):
        fit(settings(), frame=coarse, out=tmp_path)
    results = fit(settings(ties="rows"), frame=coarse, out=tmp_path)
    assert scores(results)["model", "mrr@20"] > scores(by_event)["model", "mrr@20"] - 0.05
    assert ("newest first" in " ".join(findings(results))) == newest_first


def test_baskets_are_the_same_in_lists_or_under_a_second_column():
    def baskets(frame, **flags):
        model = take(settings(ties="basket", **flags), frame, None, None).model
        events = model.log.sequences(baskets=True)
        names = pd.Series(np.array(model.names.names)[events.items])
        return names.groupby(events.baskets).agg(sorted).tolist()

    lists = PAST.groupby(["user", "time"])["item"].agg(lambda items: [*items, *items]).reset_index()
    assert baskets(lists) == baskets(PAST)
    assert baskets(PAST.assign(year=2024), order=("year", "time")) == baskets(PAST)
    with pytest.raises(InputError, match="--ties basket"):
        take(settings(), lists, None, None)


def test_each_customers_own_count_of_orders_is_no_common_clock(tmp_path):
    orders = ORDERS.assign(time=ORDERS["time"] // 7 + 1)
    last = 3 + orders["user"] % 5
    orders[orders["time"] == last].to_csv(tmp_path / "dev.csv", index=False)
    asked = settings(ties="basket", dev=tmp_path / "dev.csv")
    assert len(take(asked, orders[orders["time"] < last], None, None).held_out) == 120


def test_the_order_within_a_basket_never_matters(fitted):
    predictor = Predictor.load(fitted.path)
    line = [[f"p{at}" for at in range(start, start + 50)] for start in (0, 20)]
    first, second = predictor([line, [[*basket[::-1], basket[0]] for basket in line]], top=10**6)
    chances = [
        {guess["token"]: guess["probability"] for guess in one["next"]} for one in (first, second)
    ]
    assert chances[0] == pytest.approx(chances[1], rel=1e-3)
    assert sum(chances[0].values()) + first["new"] == pytest.approx(1, abs=1e-4)
    assert predictor(["p1 p2", ["p1", "p2"], []]) == predictor([[["p1", "p2"]]] * 2 + [[[]]])


def test_every_customer_gets_a_list_and_the_model_holds_no_name(fitted, capsys, tmp_path):
    predictor = Predictor.load(fitted.path)
    pd.testing.assert_frame_equal(predictor.table(), predictor(PAST))
    assert main(["predict", str(fitted.path), "--all-groups"]) == 0
    printed = map(json.loads, capsys.readouterr().out.splitlines())
    assert [answer["group"] for answer in printed] == list(range(120))
    (tmp_path / "model").mkdir()
    (tmp_path / "model/stream.safetensors").hardlink_to(fitted.path / "model/stream.safetensors")
    with pytest.raises(InputError, match="cannot name its groups"):
        Predictor.load(tmp_path).table()


def test_an_observed_basket_makes_its_items_known(fitted):
    predictor = Predictor.load(fitted.path)
    predictor.observe([[["p1"], ["p1", "hat"]]] * 300)
    predictor.observe(NEXT)
    assert "hat" in [guess["token"] for guess in predictor([[]])[0]["next"]]


def test_counts_and_features_are_what_the_baskets_say(fitted):
    model = TwoPaths.load(fitted.path / "model")
    histories = model.log.sequences(baskets=True).histories(0, len(model.log))
    in_next = np.zeros(len(model.counts))
    for at, (begin, end) in enumerate(zip(histories.begins, histories.ends, strict=True)):
        events = pd.Series(histories.items[begin:end])
        earlier = [set(one) for _, one in events.groupby(histories.times[begin:end])][::-1]
        in_next[list(earlier[0] & set(histories.targets[histories.answers[0] == at]))] += 1
        if at % 100:
            continue
        found = basket_candidates(histories[at : at + 1], model.counts, model.embeddings, 7.0)
        for place, item in enumerate(found.items):
            ago = [back for back, basket in enumerate(earlier) if item in basket]
            share = sum(0.8**back for back in ago) / sum(0.8**back for back in range(len(earlier)))
            slow = {
                "own_in_baskets": math.log1p(len(ago)),
                "own_share_0.8": math.log1p(share / 0.02),
                "own_in_basket_1": float(1 in ago),
                "own_last_ago": math.log1p(min(ago, default=0)),
                "own_first_age": math.log1p(max(ago, default=0)),
                "own_items_since": math.log1p(sum(map(len, earlier[: min(ago, default=0)]))),
            }
            assert {name: found.columns[name][place] for name in slow} == pytest.approx(
                slow, abs=1e-4
            )
    assert (
        model.counts.in_baskets[:, BASKET_COUNTS.index("again_next")].tolist() == in_next.tolist()
    )
