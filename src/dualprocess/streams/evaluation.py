"""Scoring a model, each of its paths and the rules on events that it has not seen."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from . import rules
from .log import BasketHistories, Histories
from .metrics import CUTOFFS, USES, basket_gains, clusters, gains, margin, target_ranks
from .model import Ranking, TwoPaths

_LISTED = max(CUTOFFS) + 1  # One more shows whether the last place is tied.
_AT_A_TIME, _SAMPLES, _SHOWN, _GUESSES = 4_096, 8, 8, 3

Ranks = dict[str, ndarray]
"""By ranker, the rank of each target."""
Metrics = dict[str, dict[str, float]]
"""By ranker, and then by name."""


class Scores(NamedTuple):
    metrics: Metrics
    samples: list[dict[str, Any]]
    new: ndarray
    """For each history, the model's chance of a new item."""
    were_new: ndarray
    """For each history, the share of its targets that were new."""


def evaluate(
    model: TwoPaths,
    histories: Histories,
    held_out: Histories,
    names: list[str],
    advance: Callable[[int], None],
) -> Scores:
    """`histories` are all of `held_out`, or a random sample of it.

    A metric is a mean over events, and with the prefix `group_` over groups. For baskets it is
    always a mean over groups.
    """
    ranks, ranking = _ranks_of_paths(model, histories, advance)
    ranks |= _ranks_of_rules(model, histories)
    owners, has_baskets = histories.answers[0], isinstance(histories, BasketHistories)
    of_clusters = clusters(histories.begins)
    groups, sizes = np.unique(held_out.begins, return_counts=True)
    of_groups = np.searchsorted(groups, histories.begins)
    equally = 1 / sizes[of_groups]

    metrics: Metrics = {ranker: {} for ranker in ranks}
    if has_baskets:
        gained = {ranker: basket_gains(found, owners) for ranker, found in ranks.items()}
        _add_means(metrics, gained, "", of_clusters, equally)
    else:
        gained = {ranker: gains(found) for ranker, found in ranks.items()}
        _add_means(metrics, gained, "", of_clusters, None)
        _add_means(metrics, gained, "group_", of_groups, equally)
    kinds = _kinds(model, histories)
    for ranker, found in ranks.items():
        metrics[ranker] |= _by_kind(gains(found), kinds, of_clusters[owners])

    def share(marks: ndarray) -> ndarray:
        return np.bincount(owners, marks) / np.bincount(owners)

    were_new = share(kinds["new_item"] & kinds["first_use"])
    ours = metrics["model"]
    ours |= {f"{kind}_share": mask.mean() for kind, mask in kinds.items()}
    ours |= {"targets": len(histories), "groups": len(np.unique(of_groups))}
    ours["largest_group_share"] = sizes.max() / sizes.sum()
    ours |= {"top_probability": ranking.chances[:, 0].mean()}
    ours |= {"top_share": share(ranks["model"] == 1).mean()}
    ours |= {"new_mean": ranking.new.mean(), "new_share": were_new.mean()}
    samples = _samples(histories, ranking, ranks["model"], kinds["new_item"], names)
    return Scores(metrics, samples, ranking.new, were_new)


def _ranks_of_paths(
    model: TwoPaths, histories: Histories, advance: Callable[[int], None]
) -> tuple[Ranks, Ranking]:
    """The ranks by the model and by each path alone, and the model's first guesses."""
    embeddings, guesses = model.embeddings, []
    parts: dict[str, list[ndarray]] = {"model": [], "weights": [], "context": []}
    for start in range(0, len(histories), _AT_A_TIME):
        some = histories[start : start + _AT_A_TIME]
        both = model.rank(some, _LISTED)
        alone = model.rank(some, _LISTED, embeddings=embeddings.blank())
        rows, logits = embeddings.best(embeddings.vectors(some), _LISTED)
        parts["model"].append(_ranks(both.items, both.chances, some))
        parts["weights"].append(_ranks(rows, np.exp(logits) * embeddings.has_row(rows), some))
        parts["context"].append(_ranks(alone.items, alone.chances, some))
        guesses.append((both.items[:, :_GUESSES], both.chances[:, :_GUESSES], both.new))
        advance(len(some))
    ranks = {path: np.concatenate(found) for path, found in parts.items()}
    return ranks, Ranking(*map(np.concatenate, zip(*guesses, strict=True)))


def _ranks(items: ndarray, chances: ndarray, histories: Histories) -> ndarray:
    owners, places = np.nonzero(chances)
    listed = owners, items[owners, places], chances[owners, places]
    return target_ranks(*listed, histories.answers[0], histories.targets)


def _ranks_of_rules(model: TwoPaths, histories: Histories) -> Ranks:
    counts = model.counts
    trained = model.log[: counts.now].sequences()
    only_unseen = rules.never_repeats(trained)
    return {
        "popular": rules.most_popular(histories, counts.popularity, exclude_seen=only_unseen),
        "recent": rules.own_recent(histories),
        "frequent": rules.own_most_used(histories, counts.of_items("uses")),
        "neighbours": rules.nearest_neighbours(histories, trained, exclude_seen=only_unseen),
    }


def _add_means(
    metrics: Metrics,
    gained: dict[str, dict[str, ndarray]],
    prefix: str,
    of_clusters: ndarray,
    weights: ndarray | None,
) -> None:
    """Add each mean, its margin, and the margin of its gap to the model's."""
    for ranker, of_ranker in gained.items():
        for name, values in of_ranker.items():
            scores, gaps = metrics[ranker], values - gained["model"][name]
            scores[f"{prefix}{name}"] = float(np.average(values, weights=weights))
            scores[f"{prefix}{name}_margin"] = margin(values, of_clusters, weights)
            if ranker != "model":
                scores[f"{prefix}{name}_gap_margin"] = margin(gaps, of_clusters, weights)


def _kinds(model: TwoPaths, histories: Histories) -> dict[str, ndarray]:
    """Masks over the targets: whether their group, and how often the model, had seen them."""
    is_repeat, is_old = histories.target_is_repeat(), histories.targets < len(model.counts)
    uses = model.counts.of_items("uses").take(histories.targets, mode="clip") * is_old
    bands = np.searchsorted(USES, uses, "right") - 1
    kinds = {"repeat": is_repeat, "first_use": ~is_repeat, "old_item": is_old, "new_item": ~is_old}
    return kinds | {f"seen_{least}": bands == band for band, least in enumerate(USES)}


def _by_kind(
    gained: dict[str, ndarray], kinds: dict[str, ndarray], of_clusters: ndarray
) -> dict[str, float]:
    scores = {}
    for name in ("hit@20", "mrr@20"):
        for kind, mask in kinds.items():
            if mask.any():
                scores[f"{kind}_{name}"] = gained[name][mask].mean()
                scores[f"{kind}_{name}_margin"] = margin(gained[name][mask], of_clusters[mask])
    return scores


def _samples(
    histories: Histories, ranking: Ranking, ranks: ndarray, is_new: ndarray, names: list[str]
) -> list[dict[str, Any]]:
    """A few histories for the page. Of a basket, the target that was ranked best is shown."""
    samples = []
    for at in np.unique(np.linspace(0, len(histories) - 1, _SAMPLES).astype(int)):
        end, targets = histories.ends[at], np.flatnonzero(histories.answers[0] == at)
        target = targets[ranks[targets].argmin()]
        history = histories.items[max(histories.begins[at], end - _SHOWN) : end]
        guesses = zip(ranking.items[at], ranking.chances[at], strict=True)
        samples.append(
            {
                "history": [names[item] for item in history],
                "earlier": int(histories.lengths[at]) - len(history),
                "next": names[histories.targets[target]],
                "others": len(targets) - 1,
                "is_new": bool(is_new[target]),
                "rank": int(ranks[target]) if ranks[target] < _LISTED else None,
                "guesses": [{"token": names[i], "probability": float(p)} for i, p in guesses if p],
            }
        )
    return samples
