"""Finding a corpus's files, and the format of each."""

import os
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path

from ...common.errors import InputError
from ...common.text import Malformed, named
from ..lines import Line, read_lines
from .columns import find_layout, read_columns
from .conll2012 import is_conll2012, read_conll2012
from .dependencies import read_dependencies
from .sentence import Sentence
from .trees import BANNER, read_trees

_DEPENDENCIES = {".conllu", ".conllx"}
_TREES = {".mrg", ".ptb", ".parse", ".tree", ".trees"}
_SUFFIXES = _DEPENDENCIES | _TREES | {".conll", ".iob", ".iob2", ".bio"}
_PAPERWORK = ("readme", "license", "licence", "copying", "changelog")
_SAMPLE = 200


def read(path: str | os.PathLike[str]) -> list[Sentence]:
    """Read a file, or the corpus files in and below a folder, in the order of their names.

    A file's content tells its format: CoNLL-U, CoNLL-X, bracketed trees, CoNLL-2012, or columns
    with IOB tags. It may be gzipped. A malformed line raises `InputError` with its file and number.
    """
    path = Path(path).expanduser()
    sentences: list[Sentence] = []
    for file in files_below(path, _names_a_corpus) if path.is_dir() else [path]:
        with named(file, "the corpus"):
            sentences += _read_file(file)
    if not sentences:
        raise InputError(f"{path} holds no sentences")
    return sentences


def files_below(folder: Path, wanted: Callable[[str], bool]) -> list[Path]:
    """The files with a `wanted` suffix. If none has one, all but the folder's paperwork."""
    files = {
        file
        for file in folder.rglob("*")
        if not file.is_dir()
        and not any(part.startswith(".") for part in file.relative_to(folder).parts)
        and not file.name.lower().startswith(_PAPERWORK)
        and not file.name.endswith(("~", ".bak"))
    }
    # An archive beside its unpacked copy would count every sentence twice.
    files = {file for file in files if not (file.suffix == ".gz" and file.with_suffix("") in files)}
    named = [file for file in files if any(map(wanted, _suffixes(file)))]
    return sorted(named or files)


def _suffixes(file: Path) -> set[str]:
    return {suffix.lower() for suffix in file.suffixes}


def _names_a_corpus(suffix: str) -> bool:
    return suffix in _SUFFIXES or suffix.endswith("gold_conll")


def _read_file(file: Path) -> Iterator[Sentence]:
    lines = read_lines(file)
    sample: list[Line] = []
    for line in lines:
        if line.text and not line.text.startswith(("*x*", "#", "-DOCSTART-")):
            sample += [line, *islice(lines, _SAMPLE)]
            break
        sample = [*sample[-_SAMPLE:], line]  # `# O` may yet turn out to be a word.
    rows = [line for line in sample if line.text and not line.text.startswith(BANNER)]
    everything = chain(sample, lines)
    if any(map(is_conll2012, rows[:5])):
        return read_conll2012(everything)
    if any(map(_has_ten_columns, rows[:5])):
        return read_dependencies(everything)
    if layout := find_layout(sample):
        return read_columns(everything, layout)
    # From here on the file is likely malformed, and its name tells which reader can say how.
    if _suffixes(file) & _DEPENDENCIES:
        return read_dependencies(everything)
    if not rows or rows[0].text.startswith("(") or _suffixes(file) & _TREES:
        return read_trees(everything)
    raise Malformed(
        rows[0].number, "not CoNLL-U, CoNLL-X, CoNLL-2012, bracketed trees or words with IOB tags"
    )


def _has_ten_columns(line: Line) -> bool:
    cells = line.cells()
    return len(cells) == 10 and cells[0].isdigit()
