"""The names of a fit's groups. They lie beside its `model/`, which has only their hashes."""

from pathlib import Path
from typing import Any

import numpy as np

from ..corpora.events import Events
from ..results.notes import read_note
from .reading import group_hashes

NOTE = "groups"


def saved_names(folder: Path) -> dict[str, Any]:
    """From each name to its spelling. Empty if the results `folder` has none."""
    note = read_note(folder, NOTE, {"names": [str], "spellings": dict})
    return {name: note["spellings"].get(name, name) for name in note["names"]} if note else {}


def names_in(events: Events) -> dict[str, Any]:
    """From each name to its spelling, in the order of the groups' first rows."""
    if events.group_names is None:
        return {}
    spellings = events.habits.groups.spellings
    return {
        name: spellings.get(name, name) for name in events.group_names[events.by_row()].tolist()
    }


def names_note(names: dict[str, Any], groups: np.ndarray) -> dict[str, Any]:
    """The note for those of the `names` whose hashes are among a log's `groups`."""
    is_held = np.isin(group_hashes(list(names)), groups)
    held = [name for name, keep in zip(names, is_held, strict=True) if keep]
    return {"names": held, "spellings": {name: names[name] for name in held if names[name] != name}}
