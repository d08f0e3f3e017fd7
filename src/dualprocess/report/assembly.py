"""From results folders to a report.

A job's folders are drawn by its `page/sections.py`. That has two functions, or three:

    sections(results: Sequence[Results]) -> list[Section]   one folder, or several to compare
    summary(results: Results) -> Table                      short enough for a terminal
    findings(results: Results) -> Iterable[str | Code]      printed above it

With `COMPARED = True`, the last two take any number of folders, and a comparison prints them too.
"""

from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path
from types import ModuleType

from ..common.errors import InputError
from ..jobs import JOBS
from ..pages.page import Code, Section, Table, write_page
from ..pages.style import style
from ..results import Results, load
from ..results.folder_format import MANIFEST


def build(*folders: str | PathLike[str], out: str | PathLike[str] | None = None) -> Path:
    """Write `report.html` and `figures/`, and return the page's path.

    One folder's report goes into that folder unless `out` is given. Several folders are set side
    by side, and need `out`.
    """
    paths = list({Path(folder).resolve(): Path(folder) for folder in folders}.values())
    if not paths:
        raise InputError("name at least one results folder")
    if out is None and len(paths) > 1:
        raise InputError("comparing several folders needs a folder to write to (out)")
    target = Path(paths[0] if out is None else out)
    results = [load(path) for path in paths]
    if (target / MANIFEST).exists() and [target.resolve()] != [path.resolve() for path in paths]:
        raise InputError(f"{target} is a results folder with its own report; choose another folder")
    try:
        target.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot write to the folder {target}: {error.strerror}") from None
    sections = []
    with style():
        for kind in dict.fromkeys(folder.manifest["kind"] for folder in results):
            group = [folder for folder in results if folder.manifest["kind"] == kind]
            sections += _drawer(group[0]).sections(group)
        sections.append(_provenance(results))
        title = ", ".join(path.resolve().name for path in paths)
        return write_page(target, title, sections)


def summary(results: Results) -> Table:
    """The folder's main figures, for a terminal."""
    return _drawer(results).summary(results)


def findings(results: Results) -> Iterable[str | Code]:
    return getattr(_drawer(results), "findings", lambda results: ())(results)


def comparison(results: Sequence[Results]) -> tuple[Iterable[str | Code], Table | None]:
    """The findings and the summary of folders that hold one run each, side by side."""
    for first in results:
        if getattr(page := _drawer(first), "COMPARED", False):
            alike = [one for one in results if one.manifest["kind"] == first.manifest["kind"]]
            return page.findings(*alike), page.summary(*alike)
    return (), None


def _drawer(results: Results) -> ModuleType:
    kind = results.manifest["kind"]
    for job in JOBS:
        if job.kind == kind:
            return job.page()
    raise InputError(f"{results.path} holds {kind!r} results; this version cannot draw them")


def _provenance(results: Sequence[Results]) -> Section:
    rows = [
        [
            folder.path.resolve().name,
            str(folder.manifest.get("device", "")),
            ", ".join(f"{name} {at}" for name, at in folder.manifest.get("versions", {}).items()),
        ]
        for folder in results
    ]
    return Section("Where this ran", [Table(["Folder", "Device", "Versions"], rows)])
