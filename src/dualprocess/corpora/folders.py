"""Which of a folder's files are read, and why the others are not."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ..common.text import decompressed, named

COMPRESSED = (".gz", ".bz2", ".xz", ".zst")
# README.md, README.de.md and LICENSE-MIT, but not license_to_kill.txt.
_PAPERWORK = re.compile(r"(?i:readme|licen[cs]e|copying|changelog)(\..*)?|(README|LICEN[CS]E)-.*")
_MANIFEST, _TABLES = "manifest.json", {"runs.csv", "metrics.csv"}
_REPORT = {"report.html", "figures"}
_NAMED = 5


@dataclass
class Listing:
    folder: Path
    files: list[Path] = field(default_factory=list)
    skipped: dict[str, list[Path]] = field(default_factory=dict)
    """By the reason."""

    def skip(self, path: Path, reason: str) -> None:
        self.skipped.setdefault(reason, []).append(path)

    def warnings(self) -> list[str]:
        """A line for each reason, to follow "Warning:"."""
        return [
            f"skipped in {self.folder} ({reason}): "
            + some_of(path.relative_to(self.folder).as_posix() for path in sorted(paths))
            for reason, paths in self.skipped.items()
        ]


def list_folder(folder: Path, wanted: Callable[[str], bool]) -> Listing:
    """The files in and below `folder` with a `wanted` suffix, or all if none has one, by name."""
    listing = Listing(folder)
    files = sorted(_walk(folder, listing))
    known = {file for file in files if any(map(wanted, _suffixes(file)))}
    for file in files:
        if file in known or not known:
            listing.files.append(file)
        else:
            listing.skip(file, "another kind of file; name it to read it")
    return listing


def some_of(names: Iterable[str], most: int = _NAMED) -> str:
    """The first few names, and how many more there are."""
    names = list(names)
    return ", ".join(names[:most]) + (
        f" and {len(names) - most:,} more" if len(names) > most else ""
    )


def _walk(folder: Path, listing: Listing) -> Iterator[Path]:
    beside = _names(folder)
    for path in (folder / name for name in sorted(beside)):
        if reason := _why_skipped(path, beside):
            listing.skip(path, reason)
        elif path.is_dir():
            yield from _walk(path, listing)
        else:
            yield path


def _why_skipped(path: Path, beside: set[str]) -> str | None:
    if path.name.startswith((".", "__MACOSX")) or path.name.endswith(("~", ".bak")):
        return "hidden, or a backup"
    if _is_results(beside) and path.name in {_MANIFEST, *_TABLES, *_REPORT}:  # With `--out .`
        return "results or a model"
    if path.is_dir():
        if path.is_symlink():
            return "a link to a folder; name it to read it"
        inside = _names(path)
        is_output = _is_results(inside) or inside >= _REPORT or "tokenizer_config.json" in inside
        return "results or a model" if is_output else None
    if path.exists() and not path.is_file():
        return "a pipe or a device"
    if _PAPERWORK.fullmatch(path.name):
        return "paperwork; name it to read it"
    if path.suffix in COMPRESSED and _is_copy(path, path.with_suffix("")):
        return "its unpacked copy is beside it"
    return None


def _is_copy(packed: Path, unpacked: Path) -> bool:
    """Whether `unpacked` has all that `packed` holds. A rotated log has the name, but not that."""
    if not unpacked.is_file():
        return False
    with named(packed, "the text"), decompressed(packed) as first, unpacked.open("rb") as second:
        while block := first.read(2**20):
            if block != second.read(len(block)):
                return False
        return True


def _is_results(names: set[str]) -> bool:
    return _MANIFEST in names and bool(names & (_TABLES | _REPORT))


def _names(folder: Path) -> set[str]:
    with named(folder, "the folder"):
        return {path.name for path in folder.iterdir()}


def _suffixes(file: Path) -> list[str]:
    return [suffix for suffix in map(str.lower, file.suffixes) if suffix not in COMPRESSED] or [""]
