"""Holding out the end of a text, and finding training documents that are held out too."""

import re
from collections import deque
from typing import NamedTuple

from .documents import Document

_SPACE = re.compile(r"\s")
_LONGEST_WORD = 100  # Past so many characters, a script has no spaces to cut at.


def fingerprint(document: Document) -> int:
    """Equal for documents that differ in white space alone. It holds within one process."""
    return hash(" ".join(document.text.split()))


class Cut(NamedTuple):
    """Training gets `whole` documents, then any `head` of the next. The rest is `held_out`."""

    whole: int
    head: Document | None
    held_out: list[Document]
    fingerprints: set[int]
    """Of the documents that are held out, wholly or in part."""


class End:
    """The last tenth of a stream of documents, but at most `most` symbols or else characters."""

    def __init__(self, most: int, *, symbols: bool) -> None:
        self._most, self._symbols = most, symbols
        self._last = deque[tuple[Document, int]]()
        self._before = self._kept = self._total = 0

    def add(self, document: Document) -> None:
        size = len(document.symbols() if self._symbols else document.text)
        self._last.append((document, size))
        self._kept += size
        self._total += size
        wanted = self._wanted()
        while self._kept - self._last[0][1] >= wanted:
            self._kept -= self._last.popleft()[1]
            self._before += 1

    def cut(self) -> Cut:
        """Between two documents, unless that would hold out under half of what is wanted."""
        first, *rest = documents = [document for document, _ in self._last]
        wanted = self._wanted()
        if self._kept <= wanted:
            return Cut(self._before, None, documents, set(map(fingerprint, documents)))
        if self._kept - self._last[0][1] >= wanted / 2:
            return Cut(self._before + 1, None, rest, set(map(fingerprint, rest)))
        if first.messages:  # Half a chat would be read without its template.
            return Cut(self._before, None, documents, set(map(fingerprint, documents)))
        head, tail = self._halves(first, self._kept - wanted)
        return Cut(self._before, head, [tail, *rest], set(map(fingerprint, [tail, *documents])))

    def _wanted(self) -> int:
        return max(min(self._total // 10, self._most), 1)

    def _halves(self, document: Document, at: int) -> list[Document]:
        file, line, text = document.file, document.line, document.text
        if self._symbols:
            symbols = tuple(document.symbols())
            return [Document(file, line, " ".join(x), x) for x in (symbols[:at], symbols[at:])]
        if space := _SPACE.search(text, at, at + _LONGEST_WORD):
            at = space.start()
        elif len(text) - at < _LONGEST_WORD and " " in text[1:at]:  # In the last word.
            at = text.rindex(" ", 1, at)
        return [Document(file, line, half.strip()) for half in (text[:at], text[at:])]
