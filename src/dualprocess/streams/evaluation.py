"""Scoring a model, each of its paths and the rules on events that it has not seen."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from . import rules
from .log import Histories
from .metrics import CUTOFFS, USES, clusters, gains, margin, target_ranks
from .model import TwoPaths

_LISTED = max(CUTOFFS) + 1  # One more shows whether the last place is tied.
_AT_A_TIME, _SAMPLES, _SHOWN = 4_096, 8, 8


class Scores(NamedTuple):
    metrics: dict[str, dict[str, float]]
    """By ranker."""
    samples: list[dict[str, Any]]
    new: ndarray
    were_new: ndarray


def evaluate(
    model: TwoPaths, histories: Histories, names: list[str], advance: Callable[[int], None]
) -> Scores:
    counts, embeddings, targets = model.counts, model.embeddings, histories.targets
    parts = []
    for start in range(0, len(histories), _AT_A_TIME):
        some = histories[start : start + _AT_A_TIME]
        both = model.rank(some, _LISTED)
        alone = model.rank(some, _LISTED, embeddings=embeddings.blank())
        rows, logits = embeddings.best(embeddings.vectors(some), _LISTED)
        parts.append(
            [
                _ranks(both.items, both.chances, some),
                _ranks(rows, np.exp(logits) * embeddings.has_row(rows), some),
                _ranks(alone.items, alone.chances, some),
                both.items[:, :3],
                both.chances[:, :3],
                both.new,
            ]
        )
        advance(len(some))
    *of_paths, best, chances, new = map(np.concatenate, zip(*parts, strict=True))
    ranks = dict(zip(("model", "weights", "context"), of_paths, strict=True))
    trained = model.log[: counts.now].sequences()
    only_unseen = rules.never_repeats(trained)
    ranks["popular"] = rules.most_popular(histories, counts.popularity, exclude_seen=only_unseen)
    ranks["recent"] = rules.own_recent(histories)
    ranks["neighbours"] = rules.nearest_neighbours(histories, trained, exclude_seen=only_unseen)

    is_repeat = histories.target_is_repeat()
    is_old = targets < len(counts)
    uses = counts.of_items("uses").take(targets, mode="clip") * is_old
    bands = np.searchsorted(USES, uses, "right") - 1
    kinds = {"repeat": is_repeat, "first_use": ~is_repeat, "old_item": is_old, "new_item": ~is_old}
    kinds |= {f"seen_{least}": bands == band for band, least in enumerate(USES)}
    of_clusters, ours = clusters(histories.begins), gains(ranks["model"])
    metrics: dict[str, dict[str, float]] = {}
    for ranker, found in ranks.items():
        gained, scores = gains(found), metrics.setdefault(ranker, {})
        for name, values in gained.items():
            scores |= {name: values.mean(), f"{name}_margin": margin(values, of_clusters)}
            if ranker != "model" and name.endswith("@20"):
                scores[f"{name}_gap_margin"] = margin(values - ours[name], of_clusters)
        for name in ("hit@20", "mrr@20"):
            for kind, mask in kinds.items():
                if mask.any():
                    scores[f"{kind}_{name}"] = gained[name][mask].mean()
                    scores[f"{kind}_{name}_margin"] = margin(gained[name][mask], of_clusters[mask])
    were_new = ~is_old & ~is_repeat
    metrics["model"] |= {f"{kind}_share": mask.mean() for kind, mask in kinds.items()}
    metrics["model"] |= {"targets": len(targets), "top_probability": chances[:, 0].mean()}
    metrics["model"] |= {"new_mean": new.mean(), "new_share": were_new.mean()}

    samples = []
    for at in np.unique(np.linspace(0, len(targets) - 1, _SAMPLES).astype(int)):
        end = histories.ends[at]
        history = histories.items[max(histories.begins[at], end - _SHOWN) : end]
        guesses = zip(best[at], chances[at], strict=True)
        samples.append(
            {
                "history": [names[item] for item in history],
                "earlier": int(histories.lengths[at]) - len(history),
                "next": names[targets[at]],
                "is_new": not is_old[at],
                "rank": int(rank) if (rank := ranks["model"][at]) < _LISTED else None,
                "guesses": [{"token": names[i], "probability": float(p)} for i, p in guesses if p],
            }
        )
    return Scores(metrics, samples, new, were_new)


def _ranks(items: ndarray, chances: ndarray, histories: Histories) -> ndarray:
    owners, places = np.nonzero(chances)
    return target_ranks(owners, items[owners, places], chances[owners, places], histories.targets)
