"""From a file's bytes to lines of text. Every reader of text starts here."""

import codecs
import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .errors import InputError

MAX_LINE = 1_000_000
NOT_TEXT = re.compile("[\0\ud800-\udfff]")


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


def text_lines(path: Path) -> Iterator[str]:
    """Each line with its ending. A file is UTF-8 or, by its mark, UTF-16, gzipped or not."""
    number, before = 0, ""
    with path.expanduser().open("rb") as raw:
        try:
            stream = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            if stream.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
                file = io.TextIOWrapper(stream, "utf-16", "surrogatepass", newline="")
            else:
                file = io.TextIOWrapper(stream, "utf-8", "surrogateescape", newline="")
            while text := file.readline(MAX_LINE + 1):
                converted_twice, before = text == "\r\n" and before.endswith("\r"), text
                if converted_twice:  # CR CR LF is one line end.
                    continue
                number += 1
                if NOT_TEXT.search(text):
                    raise Malformed(number, "not UTF-8 text; save the file as UTF-8")
                if len(text) > MAX_LINE:
                    raise Malformed(number, f"longer than {MAX_LINE:,} characters")
                yield text.lstrip("\ufeff")
        except (EOFError, zlib.error, gzip.BadGzipFile, UnicodeError) as error:
            raise Malformed(number + 1, f"the file is damaged or cut short ({error})") from None


def delimiter(lines: Sequence[str]) -> str:
    """Of a tab, a semicolon and a comma, the first that is in the most lines. Else a comma."""
    found = {mark: sum(mark in line for line in lines) for mark in "\t;,"}
    return max(found, key=found.__getitem__) if any(found.values()) else ","


def table_rows(lines: Iterable[str], **dialect: Any) -> Iterator[tuple[int, list[str]]]:
    """Each row that has a filled cell, after the number of the line on which it starts."""
    reader, number = csv.reader(lines, strict=True, **dialect), 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        raise Malformed(number, f'{error}; a " in a cell is written "", within quotes') from None
