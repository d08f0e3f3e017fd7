"""Reading what a results folder holds besides its two tables. It does without pandas."""

from pathlib import Path
from types import UnionType
from typing import Any, get_args

import numpy as np

from ..common.errors import InputError
from . import folder_format
from .folder_format import DATA, FORMAT, MANIFEST


def read_manifest(path: Path) -> dict[str, Any]:
    file = path / MANIFEST
    if not file.is_file():
        reason = f"it has no {MANIFEST}" if path.exists() else "it does not exist"
        raise InputError(f"{path} is not a results folder: {reason}")
    manifest = folder_format.read_json(file)
    for key, shape in {"format": int, "kind": str, "settings": dict, "versions?": dict}.items():
        if not fits(manifest, {key: shape}):
            raise InputError(f"{file} is damaged or not ours: it has no valid {key.strip('?')!r}")
        if manifest["format"] != FORMAT:
            raise InputError(
                f"{file} has format {manifest['format']}, but this version reads format "
                f"{FORMAT}; upgrade dualprocess"
            )
    return manifest


def read_note(path: Path, name: str, shape: Any = dict) -> Any:
    """What `ResultsWriter.write_note` saved under `name`, or None. See `fits` for `shape`."""
    file = folder_format.note_file(path, name)
    if not file.exists():
        return None
    try:
        if fits(note := folder_format.read_json(file), shape):
            return note
        raise InputError(f"{file} is damaged: it is not what was saved")
    except InputError as error:
        raise InputError(f"{error}. Delete it, and run the folder's command again") from None


def fits(value: Any, shape: Any) -> bool:
    """Whether JSON has a shape, such as `{"runs": {str: [float]}, "best?": str | None}`.

    A shape is a type (`float` takes whole numbers too), `[shape]` for a list, `{str: shape}` for
    any keys, a dict of the keys that must be there (`"key?"` may be missing, and others may be
    present), a tuple of alternatives, or a function that judges the value.
    """
    if isinstance(shape, tuple | UnionType):
        options = shape if isinstance(shape, tuple) else get_args(shape)
        return any(fits(value, option) for option in options)
    if isinstance(shape, type):
        return isinstance(value, int | float if shape is float else shape)
    if isinstance(shape, list):
        return isinstance(value, list) and all(fits(item, shape[0]) for item in value)
    if not isinstance(shape, dict):
        return value is None if shape is None else bool(shape(value))
    if not isinstance(value, dict):
        return False
    if str in shape:
        return fits(list(value.values()), [shape[str]])
    return all(
        fits(value[name], part) if (name := key.removesuffix("?")) in value else key != name
        for key, part in shape.items()
    )


def read_timings(path: Path, name: str = "timings") -> list[Any]:
    """The timings of earlier processes."""
    return read_note(path, name, list) or []


def read_arrays(path: Path, name: str) -> dict[str, np.ndarray] | None:
    """What `ResultsWriter.write_arrays` saved under `name`, or None."""
    file = path / DATA / f"{name}.safetensors"
    return folder_format.read_arrays(file)[0] if file.exists() else None


def read_checkpoint(path: Path, name: str) -> tuple[dict[str, np.ndarray], Any] | None:
    """The arrays and state that `ResultsWriter.write_checkpoint` saved under `name`, or None."""
    file = folder_format.checkpoint_file(path, name)
    return folder_format.read_arrays(file) if file.exists() else None
