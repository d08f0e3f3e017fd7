"""The two scores of a dual process, one for each definition of the head.

The paper's text calls the first tenth of ranks the head. Its authors' code draws the head's tokens
as often as training does, which at high skew means the few commonest.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..results import Results

HEAD_DUAL = ("head_in_weights", "tail_in_context", "unseen", "unseen_fresh")
"""`head_dual` is the least of these: the head as the paper states it."""
DUAL = ("unseen", "frequent_in_weights", "tail_in_context")
"""`dual` is the least of these: the head as the authors' code draws it."""


def with_head_dual(results: "Results") -> "Results":
    """The folder, with `head_dual` derived at each evaluation that has its parts but lacks it."""
    import pandas as pd

    metrics, key = results.metrics, ["run", "step", "metric"]
    parts = metrics[metrics["metric"].isin(HEAD_DUAL)]
    parts = parts[parts.groupby(["run", "step"])["value"].transform("size") == len(HEAD_DUAL)]
    least = parts.sort_values("value").drop_duplicates(["run", "step"]).sort_index()
    both = pd.concat([metrics, least.assign(metric="head_dual")])
    return replace(results, metrics=both.drop_duplicates(key, ignore_index=True))
