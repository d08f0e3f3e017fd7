"""Plain text and JSON Lines, as a stream of documents."""

import json
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..common.errors import InputError
from ..common.text import NOT_TEXT, Malformed, named
from .lines import Line, quoted, read_lines
from .treebanks.formats import files_below

_JSON = {".jsonl", ".ndjson", ".json"}
_TEXT = {".txt", ".text", ".md"}


class Document(NamedTuple):
    file: Path
    line: int
    text: str


def text_files(paths: Sequence[Path]) -> list[Path]:
    """The named files, and those in and below the named folders."""
    files = []
    for path in (path.expanduser() for path in paths):
        if path.exists() and not (path.is_file() or path.is_dir()):
            raise InputError(f"{path} is a pipe or a device; the text is read twice, so save it")
        found = files_below(path, (_JSON | _TEXT).__contains__) if path.is_dir() else [path]
        if not found:
            raise InputError(f"{path} holds no files")
        files += found
    return files


def read_documents(files: Sequence[Path], field: str) -> Iterator[Document]:
    """Each line that is not blank: as it is, or in JSON Lines its object's `field`."""
    for file in files:
        found = False
        with named(file, "the text"):
            is_json = None
            for line in read_lines(file):
                if not line.text:
                    continue
                if is_json is None:
                    is_json = _is_json(file, line)
                if text := _from_json(line, field) if is_json else line.text:
                    found = True
                    yield Document(file, line.number, text)
        if not found:
            raise InputError(f"{file} holds no text")


def _is_json(file: Path, first: Line) -> bool:
    """By the file's name; under a name that does not say, by its first line."""
    suffix = Path(file.name.lower().removesuffix(".gz")).suffix
    if suffix in _JSON | _TEXT:
        return suffix in _JSON
    try:
        return isinstance(json.loads(first.text), dict)
    except (ValueError, RecursionError):
        return False


def _from_json(line: Line, field: str) -> str:
    advice = "JSON Lines has one whole object on each line"
    try:
        record = json.loads(line.text, strict=False)
    except RecursionError:
        raise Malformed(line.number, "nested too deeply") from None
    except ValueError as error:
        reason = getattr(error, "msg", "a number is too long")
        raise Malformed(line.number, f"not valid JSON ({reason}); {advice}") from None
    if not isinstance(record, dict):
        raise Malformed(line.number, f"not an object; {advice}")
    if field not in record:
        others = ", ".join(map(quoted, list(record)[:8])) or "none"
        raise Malformed(line.number, f"no field {field!r}; choose with --field (it has {others})")
    text = record[field]
    if not isinstance(text, str):
        raise Malformed(
            line.number, f"the field {field!r} holds {quoted(json.dumps(text))}, not text"
        )
    if NOT_TEXT.search(text):
        raise Malformed(line.number, f"the field {field!r} holds a null or half a character")
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n").strip())
