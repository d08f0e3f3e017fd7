import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from dualprocess.common.settings import Settings, setting
from dualprocess.results import load, migrations
from dualprocess.results.writer import ResultsWriter

RELEASED = Path(__file__).parents[1] / "release" / "format-1"


@dataclass(frozen=True, kw_only=True)
class Some(Settings):
    reset_std: float | None = setting(None, help="")
    vocab: int | None = setting(None, help="")
    steps: int = setting(100, help="")


@pytest.mark.parametrize(
    ("folder", "given", "wanted"),
    [
        ("language", {}, {"reset_std": 1.0}),
        ("language", {"reset_std": 0.5}, {"reset_std": 0.5}),
        ("adapt", {}, {"vocab": 8_000}),
        ("copy", {}, {}),  # It recorded a scale, but never resets.
        ("language-2", {}, {}),
        ("not there", {}, {}),
    ],
)
def test_a_folder_keeps_only_the_defaults_that_have_changed(folder, given, wanted):
    assert migrations.with_old_defaults(Some(**given), RELEASED / folder) == Some(**wanted)


def test_the_first_releases_tokens_are_cut_where_it_held_them_out():
    parts = migrations.stored_tokens(RELEASED / "language").parts
    assert [parts["train"][1:], parts["dev"][1:]] == [(0, 164), (164, 180)]
    assert parts["train"][0] == parts["dev"][0]


def test_later_tokens_have_a_file_for_each_part_and_belong_to_one_model():
    folder = RELEASED / "adapt-2"
    parts = migrations.stored_tokens(folder, "language-2/checkpoints/step-0").parts
    assert {part: file.stem for part, (file, *_) in parts.items()} == {p: p for p in parts}
    assert migrations.stored_tokens(folder, "another/model") is None


def test_a_new_folder_is_not_older(tmp_path):
    with ResultsWriter(tmp_path, kind="k", settings={}, device="cpu"):
        assert not migrations.is_older(load(tmp_path).manifest)
    files = RELEASED.glob("*[!3]/manifest.json")  # Those that end in -3 are of today's rules.
    manifests = [json.loads(file.read_text()) for file in files]
    assert manifests and all(map(migrations.is_older, manifests))
