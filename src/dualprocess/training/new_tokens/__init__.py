"""The treatments of tokens that are outside the vocabulary: a file for each, and their scores.

How a saved model then reads a line is in `models/open_model.py`, which other jobs load too.
"""

from .alias import Aliases
from .copy import Copying
from .rows import RandomRows
from .treatment import ClosedVocabulary
from .unknown import OneRow

TREATMENTS: dict[str | None, type[ClosedVocabulary]] = {
    None: ClosedVocabulary,
    "unknown": OneRow,
    "rows": RandomRows,
    "alias": Aliases,
    "copy": Copying,
}
