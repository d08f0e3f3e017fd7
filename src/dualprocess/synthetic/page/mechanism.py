"""How a run gives its answers: examples, attention, and the two patches."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from ...pages.comparison import Replicates
from ...pages.page import Heatmaps, Plot, Section, Table
from ...pages.views import RunView
from . import notes, plots

_MOST_CELLS = 20_000  # Of one sentence's attention.
_PATCHES = {"row": "Follows the embedding", "context": "Follows the context"}


def answers(runs: Sequence[RunView]) -> Iterator[str | Table]:
    """A few sentences with each run's answers."""
    rows = [
        [
            run.label,
            kind,
            *(" ".join(example[part]) for part in ("question", "right", "given")),
            "yes" if example["given"] == example["right"] else "no",
        ]
        for run in runs
        for kind, example in notes.note(run)["examples"].items()
    ]
    if rows:
        yield (
            "Real inputs, and what each model answered when it was last saved. frequent and rare "
            "ask about the commonest and the rarest token; the others stand for their metrics."
        )
        header = ["Run", "Kind", "Input", "Wanted", "Answer", "Right"]
        yield Table(header, rows, searchable=len(runs) > 6)


def sections(groups: Sequence[Replicates], suffix: str) -> Iterator[Section]:
    if patched := [group for group in groups if not notes.follows(group.first, "row").empty]:
        y, ends = "Share of answers", {"commonest": 0, "rarest": -1}
        at_last = {title: _by_rank(patch) for patch, title in _PATCHES.items()}
        by_rank = plots.compared(patched, at_last, "Ranks from (1 is commonest)", y, log=True)
        in_training = {
            f"{title}, {end} tokens": _by_step(patch, band)
            for patch, title in _PATCHES.items()
            for end, band in ends.items()
        }
        by_step = plots.compared(patched, in_training, "Training step", y)
        blocks: list[str | Plot] = [
            "Two patches are made to a sentence that the model answers rightly. One gives the "
            "token that is asked about the embedding of a token with another answer (in the "
            "paper's task, both words get embeddings of the other class). The other changes what "
            "the context says of the token. A model that answers from memory follows the first, "
            "and one that reads the context the second. Shown is the share of sentences whose "
            "answer is right before the patch and changes as the patch implies.",
            Plot(f"patches{suffix}", by_rank, "At the last evaluation."),
            Plot(f"patches-training{suffix}", by_step, "The same through training."),
        ]
        yield Section("Does the answer follow the embedding or the context?", blocks)
    if maps := [found for group in groups if (found := attention(group.first)).maps]:
        about = (
            "Each row shows where one position looks; darker is more. The last rows of each head "
            "give the answer."
        )
        yield Section("Attention", [about, *maps])


def attention(run: RunView) -> Heatmaps:
    """For each sentence, a row for each layer, head and position."""
    maps = {}
    for kind, weights in notes.attention(run).items():
        words = notes.note(run)["examples"][kind]["read"]
        rows = [
            f"layer {layer + 1}, head {head + 1}: {words[at]}" if at == 0 else words[at]
            for layer, head, at in np.ndindex(weights.shape[:3])
        ]
        if weights.size <= _MOST_CELLS:
            maps[kind] = pd.DataFrame(weights.reshape(len(rows), -1), rows, words)
    return Heatmaps(run.label, maps)


def _by_rank(patch: str) -> plots.Line:
    return lambda run: notes.follows(run, patch).tail(1).mean()


def _by_step(patch: str, band: int) -> plots.Line:
    def line(run: RunView) -> pd.Series:
        shares = notes.follows(run, patch)
        return pd.Series(dtype=float) if shares.empty else shares.iloc[:, band]

    return line
