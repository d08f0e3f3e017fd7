"""The sentence that every reader returns."""

from dataclasses import dataclass

MAX_WORDS = 10_000


@dataclass(frozen=True, slots=True)
class Sentence:
    """Words, and one value per word for each annotation. What the file lacks is None."""

    words: tuple[str, ...]
    format: str
    """What it was read from: `dependencies`, `trees`, `columns` or `conll-2012`."""
    cpos: tuple[str, ...] | None = None
    """Coarse parts of speech, such as `NOUN`."""
    fpos: tuple[str, ...] | None = None
    """Fine parts of speech, such as `NNS`."""
    heads: tuple[int, ...] | None = None
    """The position of each word's head, counted from 1; 0 for a root."""
    relations: tuple[str, ...] | None = None
    """Dependency labels."""
    entities: tuple[str, ...] | None = None
    """Entity tags in IOB2: `O`, `B-PER`, `I-PER`."""
    phrases: tuple[tuple[str, int, int], ...] | None = None
    """Each constituent above the parts of speech: its label, and the ends of its slice of words."""
