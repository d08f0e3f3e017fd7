"""A damaged folder gives the results of a sound one, or is refused with a message that names it."""

import random
import shutil
from pathlib import Path
from unittest.mock import Mock

import pandas as pd
import pytest

from dualprocess import InputError
from dualprocess.report import build
from dualprocess.report.assembly import findings, summary
from dualprocess.results import load
from tests.release import folders
from tests.release.damage import damages

pytestmark = pytest.mark.usefixtures("released")
KINDS = ("synthetic", "tune", "paper", "language", "finetune", "probe")
# What these leave is a sound folder of other results: one with other names, or of an earlier step.
RENAMING = {f"{name} is text" for name in ("model", "method", "data", "call")}
SHORTENING = {(Path("metrics.csv"), how) for how in ("cut at a line", "halved")}


def copied(kind):
    shutil.rmtree("trial", ignore_errors=True)
    return shutil.copytree(kind, Path("trial"))


def damaged(kind, name, content):
    file = copied(kind) / name
    file.unlink()
    if content is not None:
        file.write_bytes(content)
    return Path("trial")


def cases(kind, pattern="**/*"):
    files = [file for file in sorted(Path(kind).glob(pattern)) if file.is_file()]
    files = [file for file in files if file.parts[1] != "tokens"]  # See tests/training.
    return [(file.relative_to(kind), *damage) for file in files for damage in damages(file)]


def reported(folder):
    build(folder)
    results = load(folder)
    return summary(results), list(findings(results))


def resumed(kind, folder):
    getattr(folders, kind)(folder)
    metrics = pd.read_csv(folder / "metrics.csv").fillna({"layer": -1})
    return metrics.set_index(["run", "step", "layer", "metric"])["value"].to_dict()


def survives(use, sound, kind, name, how, content):
    try:
        found = use(damaged(kind, name, content))
    except InputError as error:
        assert "trial" in str(error), (name, how)
    else:
        assert found == sound, (name, how)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_report_survives_damage_or_names_it(kind):
    sound, read = reported(copied(kind)), cases(kind, "*.*") + cases(kind, "data/*")
    read = [case for case in read if case[1] not in RENAMING and case[:2] not in SHORTENING]
    for case in random.Random(0).sample(read, 6):
        survives(reported, sound, kind, *case)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "paper"])
def test_resuming_survives_damage_or_names_it(kind):
    sound = resumed(kind, copied(kind))

    def use(folder):
        found = resumed(kind, folder)  # A run that is made again has today's further metrics too.
        return {key: found.get(key) for key in sound}

    for case in random.Random(1).sample(cases(kind), 4):
        survives(use, pytest.approx(sound, rel=1e-4, nan_ok=True), kind, *case)


def test_a_probes_metrics_cut_at_a_line_are_refused_and_made_again():
    content = dict(damages(Path("probe/metrics.csv")))["cut at a line"]
    with pytest.raises(InputError, match=r"metrics\.csv lacks some tasks"):
        build(damaged("probe", "metrics.csv", content))
    assert resumed("probe", Path("trial")).items() >= resumed("probe", copied("probe")).items()


def test_a_wrong_result_does_not_count_as_surviving():
    sound, content = reported(copied("probe")), Path("probe/metrics.csv").read_bytes()
    wrong = content.replace(b",head,0.", b",head,0.0")
    with pytest.raises(AssertionError, match="edited"):
        survives(reported, sound, "probe", "metrics.csv", "edited", wrong)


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
