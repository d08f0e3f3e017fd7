"""From a file's bytes to numbered lines, however the file was saved."""

import codecs
import gzip
import io
import re
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from ..common.errors import InputError
from .treebanks.sentence import MAX_WORDS

MAX_LINE = 1_000_000
NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_SPACES = re.compile(" +")


class Line(NamedTuple):
    number: int
    text: str

    def cells(self) -> list[str]:
        """Split at tabs, so that a word may hold a space; a line without tabs, at spaces."""
        if "\t" in self.text:
            return [cell.strip(" ") for cell in self.text.split("\t")]
        return _SPACES.split(self.text)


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


def read_lines(path: Path) -> Iterator[Line]:
    """Yield each line without its outer blanks or byte-order mark, in composed Unicode."""
    number, before = 0, ""
    with path.open("rb") as raw:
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
                text = text.lstrip("\ufeff \t").rstrip("\r\n \t\x1a")
                yield Line(number, "" if text.isspace() else unicodedata.normalize("NFC", text))
        except (EOFError, zlib.error, gzip.BadGzipFile, UnicodeError) as error:
            raise Malformed(number + 1, f"the file is damaged or cut short ({error})") from None


def blocks(lines: Iterable[Line]) -> Iterator[list[Line]]:
    """Group the lines that stand between blank lines."""
    block: list[Line] = []
    for line in lines:
        if line.text:
            block.append(line)
            check_length(len(block), block[0].number)
        elif block:
            yield block
            block = []
    if block:
        yield block


def check_length(words: int, number: int) -> None:
    """Refuse a sentence, begun on line `number`, that never ends."""
    if words > MAX_WORDS:
        raise Malformed(number, f"the sentence that starts here has over {MAX_WORDS:,} words")


def quoted(text: str) -> str:
    """A short quotation for a message."""
    return repr(text if len(text) <= 40 else f"{text[:40]}...")
