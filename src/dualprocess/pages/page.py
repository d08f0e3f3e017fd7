"""The parts of a report, and the offline page made from them."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from ..common.errors import InputError
from ..results.folder_format import FIGURES, MANIFEST, REPORT, write_atomically

_OURS = " · dualprocess</title>".encode()


@dataclass(frozen=True)
class Table:
    """A table whose cells are text, already formatted."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    searchable: bool = False
    """Whether a box above it hides the rows that lack what is typed."""


@dataclass(frozen=True)
class Code:
    """A line to copy."""

    code: str


@dataclass(frozen=True)
class Plot:
    """A figure, saved as `figures/NAME.png` and `.pdf`. The name is ours, never a user's text."""

    name: str
    figure: Figure
    caption: str


@dataclass(frozen=True)
class Heatmaps:
    """Shares from 0 to 1 as shaded cells, side by side, folded away under the title."""

    title: str
    maps: Mapping[str, pd.DataFrame]


@dataclass(frozen=True)
class Section:
    """A heading with paragraphs, tables and plots under it. All text is escaped."""

    title: str
    blocks: Sequence[str | Code | Table | Plot | Heatmaps]


def write_page(folder: Path, title: str, sections: Sequence[Section]) -> Path:
    """Save the figures, and a page that holds its own copy of each."""
    blocks = [block for section in sections for block in section.blocks]
    plots = [block for block in blocks if isinstance(block, Plot)]
    searches = any(isinstance(block, Table) and block.searchable for block in blocks)
    _refuse_others_files(folder, plots)
    images = {plot.name: _save(folder, plot) for plot in plots}
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True
    )
    page = environment.get_template("page.html").render(
        title=title, sections=sections, images=images, figures=FIGURES, searches=searches
    )
    write_atomically(folder / REPORT, page.encode())
    return folder / REPORT


def _refuse_others_files(folder: Path, plots: Sequence[Plot]) -> None:
    """Refuse to replace a page or figures that we did not write, outside a results folder."""
    page = folder / REPORT
    if (folder / MANIFEST).exists() or (page.is_file() and _OURS in page.read_bytes()):
        return
    figures = [folder / FIGURES / f"{plot.name}.{end}" for plot in plots for end in ("png", "pdf")]
    if taken := [file for file in (page, *figures) if file.exists()]:
        raise InputError(
            f"{taken[0]} is not of an earlier report; choose another folder with --out"
        )


def _save(folder: Path, plot: Plot) -> str:
    """Write both files and return the PNG in base64."""
    png, pdf = io.BytesIO(), io.BytesIO()
    figure = plot.figure
    figure.set_dpi(130)
    # With any layout engine, even "none", `savefig` draws the figure twice.
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)
    figure.savefig(png, format="png", dpi="figure", pil_kwargs={"compress_level": 3})
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    write_atomically(folder / FIGURES / f"{plot.name}.png", png.getvalue())
    write_atomically(folder / FIGURES / f"{plot.name}.pdf", pdf.getvalue())
    return base64.b64encode(png.getvalue()).decode()
