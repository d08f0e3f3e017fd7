"""A damaged folder gives its report and resumes, or is refused with a message that names it."""

import random
import shutil
from pathlib import Path
from unittest.mock import Mock

import pytest

from dualprocess import InputError
from dualprocess.report import build
from tests.release import folders
from tests.release.damage import damages

pytestmark = pytest.mark.usefixtures("released")
KINDS = ("synthetic", "tune", "paper", "language", "finetune", "probe")


def damaged(kind, name, content):
    shutil.rmtree("copy", ignore_errors=True)
    file = shutil.copytree(kind, Path("copy")) / name
    file.unlink()
    if content is not None:
        file.write_bytes(content)
    return Path("copy")


def cases(kind, pattern="**/*"):
    files = [file for file in sorted(Path(kind).glob(pattern)) if file.is_file()]
    return [(file.relative_to(kind), *damage) for file in files for damage in damages(file)]


def survives(use, kind, name, how, content):
    try:
        use(damaged(kind, name, content))
    except InputError as error:
        assert "copy" in str(error), (name, how)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_report_survives_damage_or_names_it(kind):
    read = cases(kind, "*.*") + cases(kind, "data/*")
    for case in random.Random(0).sample(read, 6):
        survives(build, kind, *case)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_resuming_survives_damage_or_names_it(kind):
    for case in random.Random(1).sample(cases(kind), 4):
        survives(getattr(folders, kind), kind, *case)


@pytest.mark.parametrize(
    ("kind", "how", "message"),
    [
        ("synthetic", "without steps", "the column steps is missing"),
        ("synthetic", "every is text", "every must be a whole number"),
        ("finetune", "without reset_std", "reset_std must be a number"),
        ("language", "examples is text", "examples must be a whole number"),
    ],
)
def test_a_damaged_row_is_named_by_the_report(kind, how, message):
    content = dict(damages(Path(kind, "runs.csv")))[how]
    with pytest.raises(InputError, match=rf"runs\.csv, run '.*': {message}"):
        build(damaged(kind, "runs.csv", content))


@pytest.mark.parametrize("bug", [TypeError, AttributeError, KeyError, ValueError])
def test_a_bug_in_the_report_is_not_blamed_on_the_files(monkeypatch, bug):
    monkeypatch.setattr("dualprocess.synthetic.page.sections.sections", Mock(side_effect=bug))
    with pytest.raises(bug) as caught:
        build("synthetic")
    assert caught.type is bug


@pytest.mark.parametrize(
    ("kind", "name", "how", "message"),
    [
        ("synthetic", "data/timings.json", "is 7", "timings.json is damaged.*Delete it"),
        ("language", "data/timings.json", "halved", "timings.json is damaged.*Delete it"),
        ("language", "checkpoints/selective.safetensors", "zeroed", "selective.* is damaged"),
        ("tune", "runs.csv", "last_step is text", "runs.csv is damaged.*last_step"),
        ("tune", "manifest.json", "versions is text", "manifest.json is damaged.*versions"),
        ("probe", "data/probe.json", "runs is text", "probe.json is damaged.*Delete it"),
    ],
)
def test_the_cause_is_named(kind, name, how, message):
    content = dict(damages(Path(kind, name)))[how]
    with pytest.raises(InputError, match=message):
        getattr(folders, kind)(damaged(kind, name, content))


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "note"), [("tune", "tune"), ("probe", "probe")])
def test_deleting_a_damaged_note_mends_the_folder(kind, note):
    folder = damaged(kind, f"data/{note}.json", None)
    getattr(folders, kind)(folder)
    assert (folder / "metrics.csv").read_bytes() == Path(kind, "metrics.csv").read_bytes()
    assert (folder / "data" / f"{note}.json").exists()
