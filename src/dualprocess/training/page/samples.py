"""Real held-out text with a model's answers, and what guessing would score."""

from collections.abc import Sequence
from typing import Any

from ...pages.page import Section, Table
from ...pages.views import RunView
from ...results.notes import read_note

_MOST_RUNS = 4
_KINDS = {"repeat": " (new, repeated)", "first": " (new)"}
_ROW = {"before": str, "truth": str, "next": [{"token": str, "probability": float}]}
_NOTE = {"by_counts": float, "rows": [_ROW | {"after?": str, "kind?": str, "new?": float}]}


def saved_samples(run: RunView) -> dict[str, Any] | None:
    return read_note(run.folder, f"samples-{run.settings['run']}", _NOTE)


def samples_section(runs: Sequence[RunView]) -> list[Section]:
    """The section of examples, if any run has saved some. An unfinished run has not."""
    blocks: list[str | Table] = []
    for run in runs:
        note = saved_samples(run)
        if note and len(blocks) < 2 * _MOST_RUNS:
            is_open = "open_loss" in run.curves
            header = ["Held-out text", "True token", "The model's guesses", "Something new"]
            loss = run.final("open_loss" if is_open else "loss")
            if (best := run.settings.get("best_step")) is not None:
                loss = run.curves["loss"][best]
            rule = ", without naming first uses" if is_open else ""
            blocks += [
                f"{run.label} has a loss of {loss:.2f}{rule}. Guessing by how common each token is "
                f"scores {note['by_counts']:.2f}.",
                Table(header if is_open else header[:3], [_cells(row) for row in note["rows"]]),
            ]
    remark = "The places are spread through the held-out text, and none was chosen by its answer."
    return [Section("Examples", [remark, *blocks])] if blocks else []


def _cells(row: dict[str, Any]) -> list[str]:
    guesses = ", ".join(f"“{one['token']}” {one['probability']:.1%}" for one in row["next"])
    return [
        f"{row['before']} ___ {row.get('after', '')}".strip(),
        f"“{row['truth']}”{_KINDS.get(row.get('kind', ''), '')}",
        guesses,
        *([f"{row['new']:.1%}"] if "new" in row else []),
    ]
