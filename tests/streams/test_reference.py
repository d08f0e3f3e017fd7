"""Each vectorised part against a slow, obvious one."""

import math
from collections import Counter, defaultdict

import numpy as np
import pytest
import torch

from dualprocess.streams import counts as counting
from dualprocess.streams import features, metrics, ragged, rules, weights
from dualprocess.streams.counts import PAIR_COUNTS, WINDOW, Counts
from dualprocess.streams.holding import held_as_they_are
from dualprocess.streams.log import EventLog
from dualprocess.streams.weights import Weights
from tests.streams.shop import random_log


def groups_of(log):
    groups = defaultdict(list)
    for clock, (item, group) in enumerate(zip(log.items.tolist(), log.groups, strict=True)):
        groups[group].append((item, clock))
    return groups.values()


def slow_pairs(log, span):
    pairs = defaultdict(Counter)
    for group in groups_of(log):
        items = [item for item, _ in group]
        for i, (a, at) in enumerate(group):
            for j, (b, then) in enumerate(group):
                if a != b and abs(j - i) <= WINDOW:
                    once = 1 / items[: i + 1].count(a) / items[: j + 1].count(b)
                    near = math.sqrt(once / abs(j - i))
                    fresh = math.exp(-(len(log) - 1 - max(at, then)) / (0.1 * span))
                    pairs[a, b].update(
                        near=near,
                        next=j == i + 1,
                        before=j == i - 1,
                        second=j == i + 2,
                        later=near * (j > i),
                        together=once,
                        near_now=near * fresh,
                        next_now=(j == i + 1) * fresh,
                    )
    return pairs


def cells_of(counts):
    rows, places = counts.pairs.cells(np.arange(len(counts)))
    fading = np.exp((counts.pairs.stamps[rows] - counts.now)[:, None] * counts.pair_rates)
    keys = zip(rows.tolist(), counts.pairs.columns[places].tolist(), strict=True)
    return dict(zip(keys, counts.pairs.values[places] * fading, strict=True))


def counted(log, *cuts):
    counts, start = Counts.empty(len(log)), 0
    for stop in (*cuts, len(log)):
        counts.add(*log[:start].continued_by(log[start:stop]))
        start = stop
    return counts


def trained(log, epochs=1):
    model, random = Weights(), np.random.default_rng(0)
    model.grow(log.items.max() + 1, random)
    for _ in range(epochs):
        list(model.train(log.sequences().histories(0, len(log)), random))
    return model


@pytest.mark.parametrize("cuts", [(), (1, 100, 101, 250)])
@pytest.mark.parametrize("seed", range(2))
def test_counts_however_the_events_arrive(seed, cuts, monkeypatch):
    monkeypatch.setattr(counting, "_PAIRS_AT_A_TIME", 700)
    log = random_log(seed)
    counts, wanted = counted(log, *cuts), slow_pairs(log, len(log))
    found = cells_of(counts)
    assert found.keys() == wanted.keys()
    for key, values in found.items():
        slow = [float(wanted[key][name]) for name in PAIR_COUNTS]
        assert values == pytest.approx(slow, rel=1e-4, abs=1e-6)
    for item in range(len(counts)):
        clocks = np.flatnonzero(log.items == item)
        per_group = Counter(log.groups[clocks].tolist()).values()
        lines = [[one for one, _ in group] for group in groups_of(log)]
        doubles = sum(line[at : at + 2] == [item] * 2 for line in lines for at in range(len(line)))
        returns, opens = sum(n > 1 for n in per_group), sum(line[0] == item for line in lines)
        slow = [len(clocks), len(per_group), returns, doubles, opens, clocks[0], clocks[-1]]
        assert counts.items[item].tolist() == slow
        assert counts.faded[item, 1] == pytest.approx(np.exp(-(299 - clocks) / 30).sum())


def test_later_events_of_the_same_log_are_not_counted():
    log, counts = random_log(3), Counts.empty(200)
    counts.add(log.sequences(), 0, 200)
    found, wanted = cells_of(counts), cells_of(counted(log[:200]))
    assert found.keys() == wanted.keys()
    assert all(np.allclose(found[key], wanted[key]) for key in found)


def test_a_full_row_keeps_its_strongest_cells(monkeypatch):
    log = random_log(0)
    whole = counted(log).pairs
    monkeypatch.setattr(counting, "_MOST_PER_ROW", 3)
    cut, rows = counted(log).pairs, np.arange(len(whole.sizes))
    assert whole.sizes.max() > 3 == cut.sizes.max()
    assert np.array_equal(cut.columns[cut.cells(rows)[1]], whole.columns[whole.cells(rows, 3)[1]])


@pytest.mark.parametrize("seed", range(2))
def test_features_of_each_candidate(seed):
    log = random_log(seed, items=60)
    old = log[:150]
    counts, model, pairs = counted(old), trained(old), slow_pairs(old, 150)
    lines = [[item for item, _ in group] for group in groups_of(old)]
    triples = Counter(tuple(line[at : at + 3]) for line in lines for at in range(len(line)))
    histories = log.sequences().histories(150, 300)[::9]
    embeddings = model.frozen()
    found = features.candidates(histories, counts, embeddings, 10.0)
    rows = torch.nn.functional.normalize(model.tensors["rows"]).numpy()
    for at, (owner, item) in enumerate(zip(found.owners, found.items.tolist(), strict=True)):
        span = slice(histories.begins[owner], histories.ends[owner])
        line, times = histories.items[span].tolist(), histories.times[span]
        places = [place for place, one in enumerate(line) if one == item]
        gaps = [len(line) - 1 - place for place in places]
        sources = list(dict.fromkeys(reversed(line)))[: features.SOURCES]
        linked = {one: pairs[one, item] for one in sources if (one, item) in pairs}
        recent = sum(
            pair["later"]
            * sum(1 / (len(line) - place) for place, same in enumerate(line) if same == one)
            / (sum(one in other for other in lines) + 2)
            for one, pair in linked.items()
        )
        cosines = {
            one: rows[one] @ rows[item] if one != item and max(one, item) < len(rows) else 0
            for one in sources
        }
        slow = {
            "seen_count": math.log1p(len(places)),
            "seen_gap": math.log1p(min(gaps, default=0)),
            "seen_rank": math.log1p(list(dict.fromkeys(reversed(line))).index(item) if gaps else 0),
            "seen_age": math.log1p((times[-1] - times[places[-1]]) / 10) if places else 0,
            "opened": float(line[0] == item),
            "followed_last": math.log1p(sum(p > 0 and line[p - 1] == line[-1] for p in places)),
            "preceded_last": math.log1p(
                sum(line[p + 1 : p + 2] == line[-1:] and p + 2 < len(line) for p in places)
            ),
            "links": math.log1p(len(linked)),
            "last_next": math.log1p(linked.get(line[-1], Counter())["next"] / 0.3),
            "last_near_now": math.log1p(linked.get(line[-1], Counter())["near_now"] / 0.3),
            "recent_later": math.log1p(recent / 0.003),
            "is_known": float(item < len(counts)),
            "groups": math.log1p(sum(item in other for other in lines)),
            "cosine_last": cosines[line[-1]],
            "cosine_best": max(0, *cosines.values()),
        }
        assert {name: found.columns[name][at] for name in slow} == pytest.approx(slow, abs=1e-4)
        # Two pairs of items may share a row, so this count is never too low, and seldom too high.
        assert found.columns["triples"][at] >= math.log1p(triples[(*line[-2:], item)]) - 1e-6
    for owner, (begin, end) in enumerate(zip(histories.begins, histories.ends, strict=True)):
        assert set(histories.items[begin:end]) <= set(found.items[found.owners == owner])


def test_no_feature_reads_the_target_or_another_history():
    log = random_log(0)
    counts, embeddings = counted(log[:150]), trained(log[:150]).frozen()
    histories = log.sequences().histories(150, 300)[::10]
    together = features.candidates(histories, counts, embeddings, 10.0)
    for at, (begin, end) in enumerate(zip(histories.begins, histories.ends, strict=True)):
        cut = (part[begin:end] for part in (histories.items, histories.times))
        one = type(histories)(*cut, np.array([0]), np.array([end - begin]))
        alone = features.candidates(one, counts, embeddings, 10.0).matrices()
        torch.testing.assert_close(
            alone[0], together.matrices()[0][together.owners == at], atol=1e-4, rtol=0
        )
        torch.testing.assert_close(alone[1][0], together.matrices()[1][at], atol=1e-4, rtol=0)


@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("items", [5, 1_023, 1_024, 9_000])
def test_the_best_rows_are_those_of_a_full_sort(items, precision, monkeypatch):
    monkeypatch.setattr(weights, "_FAST", precision)
    model, random = Weights(), np.random.default_rng(0)
    model.grow(items, random)
    model.tensors["bias"] += torch.from_numpy(random.normal(-9, 1, (items, 1)))
    embeddings = model.frozen()
    vectors = weights.SCALE * embeddings.rows[:5]
    wanted = (vectors @ embeddings.rows.T + embeddings.bias).topk(min(items, 40))
    rows, logits = embeddings.best(vectors, 40)
    assert rows[:, :items].tolist() == wanted.indices.tolist()
    assert logits[:, :items] == pytest.approx(wanted.values.numpy(), abs=1e-4)


def test_a_step_of_the_weights_is_adagrad_on_the_sampled_softmax(monkeypatch):
    monkeypatch.setattr(weights, "_FAST", torch.float32)
    log = random_log(0)
    model, batch = trained(log), log.sequences().histories(0, 300)[::20]
    before = {name: value.clone().requires_grad_() for name, value in model.tensors.items()}
    negatives, offsets = np.array([0, 3, 3, 20]), torch.linspace(0, 1, len(before["rows"]))
    masks = torch.ones(len(batch), weights.WIDTH)
    model._step(batch, negatives, offsets, masks, np.random.default_rng(0))

    rows, loss = torch.nn.functional.normalize(before["rows"]), 0
    for begin, end in zip(batch.begins, batch.ends, strict=True):
        line = batch.items[begin:end].tolist()[::-1][: weights.PLACES]
        vector = (
            before["places"][: len(line), 0].softmax(0) @ rows[line]
            + rows[line[0]] @ before["last"]
        )
        logits = weights.SCALE * rows @ vector / vector.norm() + before["bias"][:, 0] - offsets
        loss -= logits[[batch.items[end], *negatives]].log_softmax(0)[0]
    loss.backward()
    for name, rate in weights._RATES.items():
        gradient = before[name].grad
        squares = before[f"{name}_squares"] + gradient.square().mean(1, keepdim=True)
        wanted = before[name] - rate * gradient / (squares + weights._DAMPING).sqrt()
        torch.testing.assert_close(model.tensors[name], wanted.detach(), atol=1e-5, rtol=1e-4)


def test_a_rare_row_leans_towards_its_neighbours():
    log = random_log(0, items=15)
    counts, model, pairs = counted(log), trained(log), slow_pairs(log, len(log))
    rows, groups = model.frozen().rows, counts.of_items("first_uses")
    for item, found in enumerate(model.frozen(counts).rows[:-1]):
        near = {
            b: pair["near"] / math.sqrt(groups[b] + 1)
            for (a, b), pair in pairs.items()
            if a == item
        }
        mean = sum(share * rows[other] for other, share in near.items()) / sum(near.values())
        wanted = rows[item] + mean / (1 + groups[item] / 30)
        torch.testing.assert_close(found, wanted / wanted.norm())


def test_rules_and_repeats():
    log = random_log(1, items=60)
    histories, counts = log.sequences().histories(150, 300), counted(log[:150])
    chances, uses = counts.popularity, counts.of_items("uses")
    found = zip(
        rules.own_most_used(histories, uses),
        rules.own_recent(histories),
        rules.most_popular(histories, chances, exclude_seen=False),
        rules.most_popular(histories, chances, exclude_seen=True),
        histories.target_is_repeat(),
        strict=True,
    )
    for begin, end, ranks in zip(histories.begins, histories.ends, found, strict=True):
        line, target = histories.items[begin:end].tolist(), histories.items[end]
        recent = list(dict.fromkeys(reversed(line)))
        ahead = set(np.flatnonzero(chances >= chances[target])) if target < len(chances) else set()
        old = range(len(uses))
        worth = {
            one: (line.count(one), (uses[one], one) if one in old else ()) for one in {*old, *line}
        }
        assert ranks == (
            sum(other >= worth[target] for other in worth.values())
            if target in worth
            else metrics.MISS,
            recent.index(target) + 1 if target in line else metrics.MISS,
            len(ahead) or metrics.MISS,
            len(ahead - set(line)) if ahead and target not in line else metrics.MISS,
            target in line,
        )


def lines_log(lines):
    items = np.concatenate(lines).astype(np.int32)
    groups = np.repeat(np.arange(len(lines)), list(map(len, lines)))
    return EventLog(items, groups, np.full(len(items), np.nan), np.zeros(len(items), np.uint64))


def test_neighbours_vote_for_their_items():
    old = lines_log([[0, 1, 2], [0, 1, 2], [0, 3], [4, 5]]).sequences()
    asked = lines_log([[1, 2], [1, 3], [0, 3], [9, 0]]).sequences().histories(0, 8)
    ranks = rules.nearest_neighbours(asked, old, exclude_seen=True)
    assert ranks.tolist() == [2, metrics.MISS, 3, metrics.MISS]


def test_metrics_and_ties():
    owners, items = np.array([0, 0, 0, 1, 1]), np.array([5, 6, 7, 5, 6])
    targets = np.array([0, 0, 1, 2]), np.array([6, 5, 6, 5])
    ranks = metrics.target_ranks(owners, items, np.array([3, 2, 2, 1, 2.0]), *targets)
    assert ranks.tolist() == [3, 1, 1, metrics.MISS]
    gained = metrics.gains(np.array([1, 3, 20, 21]))
    assert gained["hit@20"].tolist() == [1, 1, 1, 0] and gained["hit@1"].tolist() == [1, 0, 0, 0]
    assert gained["mrr@10"] == pytest.approx([1, 1 / 3, 0, 0])
    assert gained["ndcg@20"] == pytest.approx([1, 0.5, 1 / math.log2(21), 0])


def test_intervals_cover_the_truth_though_a_groups_events_are_alike():
    random, groups = np.random.default_rng(0), np.repeat(np.arange(100), 20)
    draws = [1.0 * (random.random(2_000) < random.beta(1, 1, 100)[groups]) for _ in range(300)]

    def coverage(clusters):
        return np.mean([abs(one.mean() - 0.5) < metrics.margin(one, clusters) for one in draws])

    assert 0.91 < coverage(metrics.clusters(groups)) < 0.98
    assert coverage(np.arange(2_000)) < 0.7


@pytest.mark.parametrize("most", [10, 2**62])
def test_the_packed_sort_is_a_stable_one(most):
    keys = np.random.default_rng(0).integers(most, size=500)
    assert np.array_equal(ragged.stable_order(keys), np.argsort(keys, kind="stable"))


def test_a_run_of_lines_is_held_but_a_line_that_happens_again_is_not():
    random = np.random.default_rng(0)
    lines = [random.integers(6, size=2) for _ in range(900)]
    old = lines_log(lines[:600])
    assert not held_as_they_are(old, lines_log(lines[600:]), by_line=True).any()
    for start in (0, 400, 598):
        held = held_as_they_are(old, lines_log(lines[start:]), by_line=True)
        assert held.tolist() == [at < 600 for at in range(start, 900) for _ in range(2)]
