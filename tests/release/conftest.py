import shutil
from pathlib import Path

import pytest


@pytest.fixture
def released(tmp_path, monkeypatch):
    """A copy of the released folders, as the current folder. Figures are laid out, not drawn."""
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "format-1", tmp_path / "copy"))
    monkeypatch.setattr("dualprocess.pages.page._save", lambda folder, plot: "")
