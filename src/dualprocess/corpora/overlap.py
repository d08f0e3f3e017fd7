"""Held-out text that is also training text."""

from collections import Counter, deque
from collections.abc import Iterable
from itertools import islice

_MOST_HELD_OUT = 200_000
_HARMLESS = 0.01  # Headings and short replies repeat in any corpus.


def repeated(held_out: Iterable[str], training: Iterable[str]) -> str | None:
    """A warning, if texts of `held_out` that make up over 1% of it are in `training` too."""
    sizes: Counter[int] = Counter()
    for text in islice(held_out, _MOST_HELD_OUT):
        sizes[_key(text)] += len(text)
    total = sizes.total()
    shared = sum(sizes.pop(_key(text), 0) for text in training)
    if shared <= _HARMLESS * total:
        return None
    return (
        f"{shared / total:.0%} of the held-out text is also training text, so the scores are "
        "too good; remove the duplicates, or hold out other text with --dev."
    )


class End:
    """The last texts of a stream, which are held out: a tenth, and at most `most` characters."""

    def __init__(self, most: int) -> None:
        self._most, self._texts = most, deque[str]()
        self._before = self._kept = self._characters = 0

    def add(self, text: str) -> None:
        self._texts.append(text)
        self._kept += len(text)
        self._characters += len(text)
        while self._kept - len(self._texts[0]) >= min(self._most, self._characters / 10):
            self._kept -= len(self._texts.popleft())
            self._before += 1

    def repeated(self, again: Iterable[str]) -> str | None:
        """As `repeated`, given the same stream `again`."""
        return repeated(self._texts, islice(again, self._before))


def _key(text: str) -> int:
    return hash(" ".join(text.split()))
