"""From results folders to a report.

Folders of kind NAME are drawn by `NAME/sections.py`. It has two functions, or three:

    sections(results: Sequence[Results]) -> list[Section]   one folder, or several to compare
    summary(results: Results) -> Table                      short enough for a terminal
    findings(results: Results) -> Iterable[str | Code]      printed above it
"""

from collections.abc import Iterable, Sequence
from importlib import import_module
from os import PathLike
from pathlib import Path
from types import ModuleType

from ..common.errors import InputError
from ..results import Results, load
from ..results.folder_format import MANIFEST
from .page import Code, Section, Table, write_page
from .style import style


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


def _drawer(results: Results) -> ModuleType:
    kind = results.manifest["kind"]
    if not (kind.isidentifier() and (Path(__file__).parent / kind / "sections.py").exists()):
        raise InputError(f"{results.path} holds {kind!r} results; this version cannot draw them")
    return import_module(f".{kind}.sections", __package__)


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
