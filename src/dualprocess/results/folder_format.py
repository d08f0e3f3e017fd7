"""Names and encodings of the files in a results folder."""

import csv
import json
import os
import re
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from ..common.errors import InputError
from ..common.text import named, text_lines

FORMAT = 1
MANIFEST, RUNS, METRICS, REPORT = "manifest.json", "runs.csv", "metrics.csv", "report.html"
DATA, CHECKPOINTS, FIGURES, LOCK = "data", "checkpoints", "figures", ".lock"
JOBS, TOKENS, MODEL, CONTROL_MODEL = "jobs", "tokens", "model", "model-control"
UNFINISHED, FINISHED, DIVERGED = "unfinished", "finished", "diverged"
DROPPED = "dropped"
"""A search gave up on the run."""
FAILED = "failed"
"""Only the tables say this, never a checkpoint, so the next command tries the run again."""
STATUSES = (UNFINISHED, FINISHED, DIVERGED, DROPPED, FAILED)
METRIC_COLUMNS = ("run", "step", "layer", "metric", "value")
PARTIAL = ".partial"
TOKENIZER_FILES = ("tokenizer_config.json",)
MODEL_FILES = ("config.json", "model*.safetensors", *TOKENIZER_FILES)
# What we and transformers write into the folder of a model or a tokenizer.
_SAVED_WITH_A_MODEL = re.compile(
    r"(config|generation_config|tokenizer|tokenizer_config|special_tokens_map|added_tokens)\.json"
    r"|(model(-\d+-of-\d+)?|copy_head)\.safetensors|model\.safetensors\.index\.json"
    r"|vocab\.(json|txt)|merges\.txt|tokenizer\.model|chat_template\.jinja"
)

Arrays = Mapping[str, np.ndarray]

# A spreadsheet would run a cell that starts with one of these, so it gets a leading apostrophe.
_GUARDED = ("=", "+", "-", "@", "\t", "\r", "'")


class Metric(NamedTuple):
    """One measurement of a run. `layer` is None where it does not apply."""

    step: int
    layer: int | None
    metric: str
    value: float


def note_file(folder: Path, name: str) -> Path:
    return folder / DATA / f"{name}.json"


def checkpoint_file(folder: Path, name: str) -> Path:
    return folder / CHECKPOINTS / f"{name}.safetensors"


def waiting_file(table: Path) -> Path:
    """Where a new table waits until it can replace `table`, which a spreadsheet may have open."""
    return table.with_suffix(".new.csv")


def newest_table(folder: Path, name: str) -> Path:
    waiting = waiting_file(folder / name)
    return waiting if waiting.exists() else folder / name


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path` so that a crash or a full disk leaves either the old file or the new one."""
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        if partial.exists():
            partial.unlink()


def encode_json(data: Any) -> bytes:
    """Indented JSON, in which paths become text."""
    return (json.dumps(data, indent=2, ensure_ascii=False, default=os.fspath) + "\n").encode()


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}") from None


def encode_rows(rows: Iterable[Iterable[Any]]) -> bytes:
    lines: list[str] = []
    # With its default line ending, the writer quotes carriage returns as well as line feeds.
    csv.writer(SimpleNamespace(write=lines.append)).writerows(map(_guard, row) for row in rows)
    return "".join(line.removesuffix("\r\n") + "\n" for line in lines).encode()


def _guard(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_GUARDED) else cell


def table_lines(path: Path) -> list[str]:
    with named(path, "the table"):
        return list(text_lines(path))


def encode_arrays(arrays: Arrays, state: Any = None) -> bytes:
    """Safetensors with JSON `state` in the header: one file, so the two can never disagree."""
    packed = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    text = json.dumps(state)
    return safetensors.numpy.save(packed, {"state": text, "crc32": _checksum(packed, text)})


def read_arrays(path: Path) -> tuple[dict[str, np.ndarray], Any]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header, names = file.metadata() or {}, file.keys()
            arrays = {name: file.get_tensor(name) for name in names}
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is damaged: {error}") from None
    if header.get("crc32") != _checksum(arrays, header.get("state", "")):
        raise InputError(f"{path} is damaged: its checksum does not match")
    return arrays, json.loads(header["state"])


def model_files(folder: Path) -> list[Path]:
    """The files of a saved model or tokenizer, without what its user has put beside them."""
    return sorted(file for file in folder.glob("*") if _SAVED_WITH_A_MODEL.fullmatch(file.name))


def is_whole(folder: Path, needed: Iterable[str]) -> bool:
    """Whether a file matches each `needed` pattern, and none of the `model_files` is cut."""
    ours = model_files(folder)
    weights = [file for file in ours if file.suffix == ".safetensors"]
    try:
        documents = {file.name: read_json(file) for file in ours if file.suffix == ".json"}
        shards = documents.get("model.safetensors.index.json", {}).get("weight_map", {}).values()
        for file in {*weights, *(folder / name for name in shards)}:
            with safetensors.safe_open(file, "numpy"):
                pass
    except (InputError, OSError, safetensors.SafetensorError):
        return False
    if documents.get("tokenizer_config.json", {}).get("backend") == "tokenizers":
        needed = [*needed, "tokenizer.json"]  # Other tokenizers have other files.
    return all(any(folder.glob(pattern)) for pattern in needed)


def _checksum(arrays: Arrays, state: str) -> str:
    crc = zlib.crc32(state.encode())
    for name in sorted(arrays):
        crc = zlib.crc32(arrays[name].tobytes(), crc)
    return str(crc)
