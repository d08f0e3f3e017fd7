"""Names and encodings of the files in a results folder."""

import csv
import json
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from ..common.errors import InputError
from ..common.text import Malformed, delimiter, named, table_rows, text_lines

FORMAT = 1
MANIFEST, RUNS, METRICS, REPORT = "manifest.json", "runs.csv", "metrics.csv", "report.html"
DATA, CHECKPOINTS, FIGURES, LOCK = "data", "checkpoints", "figures", ".lock"
JOBS, TOKENS, MODEL, CONTROL_MODEL = "jobs", "tokens", "model", "model-control"
UNFINISHED, FINISHED, DIVERGED = "unfinished", "finished", "diverged"
METRIC_COLUMNS = ("run", "step", "layer", "metric", "value")
PARTIAL = ".partial"
TOKENIZER_FILES = ("tokenizer_config.json",)
MODEL_FILES = ("config.json", "model*.safetensors", *TOKENIZER_FILES)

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
    """Paths become text."""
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


def read_rows(path: Path, required: Iterable[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each row with its line number. Blank rows and a spreadsheet's separators are fine."""
    return rows_of(table_lines(path), path, required)


def table_lines(path: Path) -> list[str]:
    with named(path, "the table"):
        return list(text_lines(path))


def rows_of(
    lines: Sequence[str], path: Path, required: Iterable[str]
) -> Iterator[tuple[int, dict[str, str]]]:
    """As `read_rows`, from the lines of `path`."""
    with named(path, "the table"):
        first = next((line for line in lines if line.strip()), "")
        mark = delimiter([first])
        rows = table_rows(lines, delimiter=mark, skipinitialspace=f"{mark} " in first)
        header = [name.strip().lower() for name in next(rows, (1, []))[1]]
        if missing := [name for name in required if name not in header]:
            raise Malformed(1, f"the header lacks {', '.join(missing)}")
        for number, row in rows:
            if len(row) != len(header):
                raise Malformed(number, f"{len(row)} cells where the header has {len(header)}")
            cells = zip(header, row, strict=True)
            yield number, {name: cell.removeprefix("'") for name, cell in cells if name}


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


def is_whole(folder: Path, needed: Iterable[str]) -> bool:
    """Whether a file matches each `needed` pattern, and no JSON or safetensors file is cut."""
    try:
        documents = {file.name: read_json(file) for file in folder.glob("*.json")}
        shards = documents.get("model.safetensors.index.json", {}).get("weight_map", {}).values()
        for file in {*folder.glob("*.safetensors"), *(folder / name for name in shards)}:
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
