import pytest

from dualprocess.streams.settings import FitSettings
from dualprocess.streams.study import fit
from tests.streams import shop


@pytest.fixture(scope="session")
def by_line(tmp_path_factory):
    """A fit on sessions by line. Tests leave it as it is."""
    home = tmp_path_factory.mktemp("lines")
    text = shop.write_lines(home / "train.txt", shop.sessions())
    return fit(FitSettings(text=text, quiet=True), out=home / "fit")


@pytest.fixture(scope="session")
def by_event(tmp_path_factory):
    """A fit on a data frame of events. Tests leave it as it is."""
    settings = FitSettings(**shop.COLUMNS, quiet=True)
    return fit(
        settings, frame=shop.table(shop.sessions(150)), out=tmp_path_factory.mktemp("events")
    )
