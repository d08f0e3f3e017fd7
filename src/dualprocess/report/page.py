"""The parts of a report, and the offline page made from them."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from ..results.folder_format import FIGURES, REPORT, write_atomically


@dataclass(frozen=True)
class Table:
    """Cells are text, already formatted."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]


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
class Section:
    """A heading with paragraphs, tables and plots under it. All text is escaped."""

    title: str
    blocks: Sequence[str | Code | Table | Plot]


def write_page(folder: Path, title: str, sections: Sequence[Section]) -> Path:
    """Save the figures, and a page that holds its own copy of each."""
    plots = [block for section in sections for block in section.blocks if isinstance(block, Plot)]
    images = {plot.name: _save(folder, plot) for plot in plots}
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, trim_blocks=True
    )
    page = environment.get_template("page.html").render(
        title=title, sections=sections, images=images, figures=FIGURES
    )
    write_atomically(folder / REPORT, page.encode())
    return folder / REPORT


def _save(folder: Path, plot: Plot) -> str:
    """Write both files and return the PNG in base64."""
    png, pdf = io.BytesIO(), io.BytesIO()
    plot.figure.savefig(png, format="png", dpi=130)
    plot.figure.set_layout_engine("none")  # Laid out now; doing it again doubles the time.
    plot.figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    write_atomically(folder / FIGURES / f"{plot.name}.png", png.getvalue())
    write_atomically(folder / FIGURES / f"{plot.name}.pdf", pdf.getvalue())
    return base64.b64encode(png.getvalue()).decode()
