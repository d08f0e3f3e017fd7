"""Held-out text that is also training text."""

from collections import Counter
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
        "too good; remove the duplicates or choose another --dev."
    )


def _key(text: str) -> int:
    return hash(" ".join(text.split()))
