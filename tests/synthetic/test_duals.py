from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from dualprocess.results import Results
from dualprocess.synthetic.duals import with_head_dual
from tests.synthetic.runs import grammar_of

PARTS = ["head_in_weights", "tail_in_context", "unseen", "unseen_fresh"]
OTHERS = ["frequent_in_weights", "val"]


@pytest.mark.parametrize("saved_from", [0, 5, 10], ids=["new", "resumed", "old"])
def test_head_dual_is_the_least_of_its_parts_whether_saved_or_derived(saved_from):
    task, draws, rows, wanted = grammar_of(20, 1, 0, 0), np.random.default_rng(0), [], {}
    for run, step in np.ndindex(2, 10):
        scores = dict(zip(PARTS + OTHERS, draws.random(6), strict=True))
        wanted[run, step] = min(scores[part] for part in PARTS)
        if step >= saved_from:
            scores |= task.more_metrics(scores, torch.zeros(task.rows, 2))
        rows += [(run, step, *item) for item in scores.items()]
    rows += [(2, 0, part, 0.5) for part in PARTS[1:]]  # All of its head is ambiguous.
    metrics = pd.DataFrame(rows, columns=["run", "step", "metric", "value"])
    found = with_head_dual(Results(Path(), {}, pd.DataFrame(), metrics)).metrics
    found = found.query("metric == 'head_dual'").set_index(["run", "step"])["value"]
    assert len(found) == len(wanted) and found.to_dict() == wanted
