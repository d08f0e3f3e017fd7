"""A fit as the first release with `fit` saved it. Never write that folder again."""

import shutil
from pathlib import Path

import pytest

from dualprocess import Predictor
from dualprocess.report.assembly import summary
from dualprocess.streams.settings import FitSettings
from dualprocess.streams.study import fit

RELEASED = Path(__file__).parents[1] / "release" / "format-1"


def test_it_answers_as_it_did():
    """This fails if a feature changes its meaning, which would spoil every saved scorer."""
    answers = Predictor.load(RELEASED / "fit")(["The bat is", "The wug is wug", ""], top=2)
    guesses = [guess for answer in answers for guess in answer["next"]]
    assert [guess["token"] for guess in guesses] == ["kig", "jig", ".", "kig", ".", "is"]
    assert [guess["probability"] for guess in guesses] == pytest.approx(
        [0.14453, 0.135871, 0.996448, 0.00233442, 0.179885, 0.167421], rel=1e-3
    )


def test_it_is_left_as_it_is_and_can_be_updated(tmp_path):
    folder = shutil.copytree(RELEASED / "fit", tmp_path / "fit")
    assert summary(fit(FitSettings(text=RELEASED / "text.txt"), out=folder)).rows
    for name in ("metrics.csv", "model/stream.safetensors"):
        assert (folder / name).read_bytes() == (RELEASED / "fit" / name).read_bytes()
    (text := tmp_path / "later.txt").write_text("The wug is jig .\n")
    fit(FitSettings(text=text, update=folder), out=tmp_path / "new")
    assert {"wug", "bat"} <= set(Predictor.load(tmp_path / "new").symbols)
