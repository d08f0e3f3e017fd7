"""A folder that an earlier version began keeps its tokens, and what it held out."""

import json
import shutil
from pathlib import Path

import pytest

from dualprocess.training import launch, migration
from dualprocess.training.data.batches import Sequences
from tests.bare import pretrain
from tests.release import folders
from tests.training import toy

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("kind", "trained"), [("language", 164), ("copy", 162), ("adapt", 173)])
def test_a_stream_is_cut_where_it_was(kind, trained, tmp_path, monkeypatch):
    shutil.copytree(Path(folders.__file__).parent / "format-1", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    parts, make = [], Sequences.__init__

    def noted(self, *given, **options):
        make(self, *given, **options)
        parts.append((self.train.stop, self.dev.start, self.dev.file == self.train.file))

    monkeypatch.setattr(Sequences, "__init__", noted)
    manifest = Path(kind, "manifest.json").read_bytes()
    assert getattr(folders, kind)(kind).runs["status"].tolist() == ["finished"]
    assert parts == [(trained, trained, True)]
    assert json.loads(Path(kind, "data/timings.json").read_text())[-1]["first_step"] == 3
    assert Path(kind, "manifest.json").read_bytes() == manifest


def test_stored_tokens_outlast_a_change_of_rules(files, tmp_path, monkeypatch, capsys):
    settings = toy.settings(files, steps=2, evals=1, quiet=False)
    before = pretrain(settings, out=tmp_path).runs
    for module in (launch, migration):
        monkeypatch.setattr(module, "RULES", module.RULES + 1)
    monkeypatch.setattr(launch, "tokenise", None)
    assert pretrain(settings, out=tmp_path).runs.equals(before)
    assert "An earlier version began" in capsys.readouterr().err
