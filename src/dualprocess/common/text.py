"""From a file's bytes to lines of text. Every reader of text starts here."""

import codecs
import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from xopen import xopen

from .errors import InputError

MAX_LINE = 1_000_000
NOT_TEXT = re.compile("[\0\ud800-\udfff]")
PARQUET, ARROW = "a Parquet table", "an Arrow table"
_POINTER = "a Git LFS pointer"
_UTF16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_BINARY = {
    PARQUET: rb"PAR1\x15",
    ARROW: rb"ARROW1\0|\xff{4}",
    "an Excel workbook": rb"PK\x03\x04.*xl/",
    "a Word document": rb"PK\x03\x04.*word/",
    "an old Excel or Word file": rb"\xd0\xcf\x11\xe0",
    "a ZIP archive": rb"PK\x03\x04",
    "a tar archive": rb".{257}ustar *\0",
    "a 7z or RAR archive": rb"7z\xbc\xaf|Rar!\x1a",
    "an LZ4 file": rb"\x04\x22\x4d\x18",
    "a PDF document": rb"%PDF-",
    "an image": rb"\x89PNG|\xff\xd8\xff|GIF8[79]a",
    "a SQLite database": rb"SQLite format 3\0",
    "a NumPy or HDF5 file": rb"\x93NUMPY|\x89HDF",
    _POINTER: rb"version https://git-lfs\.github\.com/spec/v1\r?\noid ",
    "a pickle": rb"\x80[\x02-\x05]",
    "binary data, or UTF-16 without its byte-order mark": rb"(?!\xff\xfe|\xfe\xff)[^\n]{0,63}\0",
}


class Malformed(Exception):
    """A line cannot be read. `named` adds the file's name."""

    def __init__(self, number: int, reason: str) -> None:
        super().__init__(f"line {number}: {reason}")


@contextmanager
def named(path: Path, what: str) -> Iterator[None]:
    """Turn a failure to read `path` into an `InputError` that names it."""
    try:
        yield
    except Malformed as error:
        raise InputError(f"{path}, {error}") from None
    except OSError as error:
        raise InputError(f"cannot read {what} {path}: {error.strerror}") from None


def binary_format(path: Path) -> str | None:
    """What a file is, once decompressed, if it is plainly no text."""
    with decompressed(path) as stream:
        return _format_of(stream)


def text_lines(path: Path, *, cut_long: bool = False) -> Iterator[str]:
    """Each line with its ending. A file is UTF-8 or, by its mark, UTF-16, compressed or not.

    A line over `MAX_LINE` is refused, or with `cut_long` comes in pieces.
    """
    with decompressed(path) as stream:
        yield from stream_lines(stream, cut_long=cut_long)


def stream_lines(stream: io.BufferedReader, *, cut_long: bool = False) -> Iterator[str]:
    """As `text_lines`, from bytes that are not compressed, such as `sys.stdin.buffer`."""
    number, before = 0, ""
    if (found := _format_of(stream)) == _POINTER:
        raise Malformed(1, f"{found}, not the data; fetch that with git lfs pull")
    if found:
        raise Malformed(1, f"not UTF-8 text but {found}; unpack or export it first")
    if stream.peek().startswith(_UTF16):
        file = io.TextIOWrapper(stream, "utf-16", "surrogatepass", newline="")
    else:
        file = io.TextIOWrapper(stream, "utf-8", "surrogateescape", newline="")
    with _damage(lambda: number + 1):
        while text := file.readline(MAX_LINE + 1):
            converted_twice, before = text == "\r\n" and before.endswith("\r"), text
            if converted_twice:  # CR CR LF is one line end.
                continue
            number += 1
            if NOT_TEXT.search(text):
                raise Malformed(number, "not UTF-8 text; save the file as UTF-8")
            if len(text) > MAX_LINE and not cut_long:
                raise Malformed(number, f"longer than {MAX_LINE:,} characters")
            yield text.lstrip("\ufeff")


def delimiter(lines: Sequence[str]) -> str:
    """Of tab, semicolon, comma and bar, the first that is in the most lines. Else a comma."""
    found = {mark: sum(mark in line for line in lines) for mark in "\t;,|"}
    return max(found, key=found.__getitem__) if any(found.values()) else ","


@contextmanager
def decompressed(path: Path) -> Iterator[io.BufferedReader]:
    # Given a file without a name, xopen goes by its content.
    with (
        path.expanduser().open("rb") as raw,
        open(raw.fileno(), "rb", closefd=False) as nameless,
        _damage(lambda: 1),
    ):
        stream: Any = xopen(nameless, "rb", threads=0)
        with io.BufferedReader(stream) as buffered:
            yield buffered


@contextmanager
def _damage(line: Callable[[], int]) -> Iterator[None]:
    try:
        yield
    except Malformed:
        raise
    except Exception as error:  # Each decompressor has errors of its own.
        raise Malformed(line(), f"the file is damaged or cut short ({error})") from None


def _format_of(stream: io.BufferedReader) -> str | None:
    start = stream.peek()
    return next((name for name, mark in _BINARY.items() if re.match(mark, start, re.DOTALL)), None)
