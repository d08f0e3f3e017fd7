"""`predict` reads what training reads."""

import io
import json
import os
import sys
import threading

import numpy as np
import pandas as pd
import pytest

from dualprocess import InputError, Predictor
from dualprocess.cli import main
from dualprocess.corpora.config import ReadSettings
from dualprocess.corpora.queries import queries
from tests.corpora.logs import COLUMNS, clicks, saved
from tests.corpora.training import trained_on

FLAGS = [word for name, column in COLUMNS.items() for word in (f"--{name}", column)]
ASKED = "session,item,time\nbo,103,5\n007,101,2\nbo,new,4\n007,100,1\n"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    home = tmp_path_factory.mktemp("predict")
    return trained_on(saved(home, clicks()), home / "out", steps=2).path


@pytest.fixture
def predict(folder, capsys, monkeypatch):
    def run(*flags, piped=b"", status=0):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(piped)))
        capsys.readouterr()
        assert main(["predict", str(folder), *map(str, flags)]) == status
        printed = capsys.readouterr()
        return list(map(json.loads, printed.out.splitlines())), printed.err

    return run


@pytest.mark.parametrize("flags", [FLAGS, []])
def test_each_group_gets_one_answer_under_its_name(folder, predict, tmp_path, flags):
    answers = Predictor.load(folder)(["new 103", "100 101"])
    wanted = [{"group": "bo", **answers[0]}, {"group": "007", **answers[1]}]
    assert predict(*flags, "--text", saved(tmp_path, ASKED))[0] == wanted
    assert predict(*flags, piped=ASKED.encode())[0] == wanted


@pytest.mark.parametrize("cell", ["100 101", [100, 101]])
@pytest.mark.parametrize("flags", [[], ["--order", "at"]])
def test_so_does_each_session_in_a_cell(predict, tmp_path, cell, flags):
    file = saved(tmp_path, pd.DataFrame({"seen": [cell], "at": 1}))
    assert predict("--text", file, "--field", "seen", *flags) == predict(piped=b"100 101")


def test_another_table_is_not_taken_for_lines(predict, tmp_path):
    answers, said = predict("--text", saved(tmp_path, "user,thing\n1,100\n"), status=2)
    assert not answers and "--field" in said and "'thing'" in said


def test_a_bad_line_does_not_cost_the_answers_before_it(predict, tmp_path):
    (tmp_path / "a.txt").write_bytes(content := b"100\n\n101\ncaf\xe9\n102\n")
    for answers, said in (
        predict(piped=content, status=2),
        predict("--text", tmp_path / "a.txt", status=2),
    ):
        assert len(answers) == 3 and "line 4: not UTF-8" in said


def test_a_pipe_is_answered_before_it_is_closed(monkeypatch):
    reading, writing = os.pipe()
    with os.fdopen(reading) as stdin, os.fdopen(writing, "wb", 0) as pipe:
        monkeypatch.setattr(sys, "stdin", stdin)
        giving_up = threading.Timer(20, pipe.close)
        giving_up.start()
        batches = queries(ReadSettings(), COLUMNS, ())
        for sent, lines in ((b"a\n", ["a\n"]), (b"b\r\nc\nd", ["b\r\n", "c\n"]), (b"\n", ["d\n"])):
            pipe.write(sent)
            assert [query.line for query in next(batches)] == lines and not pipe.closed
        giving_up.cancel()


def test_a_whole_number_is_its_text(folder):
    predictor = Predictor.load(folder)
    rows = [[100, 7], np.array([100.0, 7.0]), pd.Series([100, 7])]
    assert [predictor([row]) for row in rows] == [predictor(["100 7"])] * 3
    with pytest.raises(InputError, match="rounded"):
        predictor([[1e18]])
