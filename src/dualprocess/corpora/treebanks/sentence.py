"""The sentence that every reader returns."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass

MAX_WORDS = 10_000
Column = tuple[str | None, ...]


def column(cells: Iterable[str]) -> Column | None:
    """A value for each word that has one; None if no word does."""
    values = tuple(None if cell in ("", "_") else sys.intern(cell) for cell in cells)
    return values if any(values) else None


@dataclass(frozen=True, slots=True)
class Sentence:
    """Words, and one value per word for each annotation. What the file lacks is None: a whole
    annotation, or one word's tag, head or label."""

    words: tuple[str, ...]
    format: str
    """What it was read from: `dependencies`, `trees`, `columns` or `conll-2012`."""
    cpos: Column | None = None
    """Coarse parts of speech, such as `NOUN`."""
    fpos: Column | None = None
    """Fine parts of speech, such as `NNS`."""
    heads: tuple[int | None, ...] | None = None
    """The position of each word's head, counted from 1; 0 for a root."""
    relations: Column | None = None
    """Dependency labels."""
    entities: tuple[str, ...] | None = None
    """Entity tags in IOB2: `O`, `B-PER`, `I-PER`."""
    phrases: tuple[tuple[str, int, int], ...] | None = None
    """Each constituent above the parts of speech: its label, and the ends of its slice of words."""
