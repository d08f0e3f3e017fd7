"""What names, folders and patterns stand for."""

import pytest

from dualprocess import InputError
from dualprocess.models.series import find_checkpoints, passed_over


@pytest.fixture
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def make(*names):
        for name in names:
            (tmp_path / name).mkdir(parents=True, exist_ok=True)
            (tmp_path / name / "config.json").write_text("{}")

    return make


def found(model, **choice):
    return [(one.source, one.seed, one.step) for one in find_checkpoints([model], **choice)]


def test_the_published_series():
    multiberts = found("multiberts")
    assert len(multiberts) == 3 * 24
    assert multiberts[1] == ("google/multiberts-seed_0-step_20k", 0, 20_000)
    assert multiberts[-1] == ("google/multiberts-seed_2-step_2000k", 2, 2_000_000)
    assert found("multiberts", seeds=[4], steps=[0]) == [("google/multiberts-seed_4-step_0k", 4, 0)]
    assert found("pythia:70m")[-1] == ("EleutherAI/pythia-70m@step143000", None, 143_000)
    assert found("lab/m-{seed}@s{step}", seeds=[1], steps=[9, 2]) == [
        ("lab/m-1@s2", 1, 2),
        ("lab/m-1@s9", 1, 9),
    ]


def test_a_folder_of_checkpoints_is_ordered_by_step(folders):
    folders("run/checkpoint-100", "run/checkpoint-20", "run/tmp-checkpoint-300", "run/final")
    assert found("run") == [("run/checkpoint-20", None, 20), ("run/checkpoint-100", None, 100)]
    assert found("run", steps=[100]) == [("run/checkpoint-100", None, 100)]
    assert [str(path) for path in passed_over(find_checkpoints(["run"]))] == ["run/final"]
    folders("run")  # Now it is a model itself.
    assert found("run") == [("run", None, None)]
    assert len(found("run/checkpoint-{step}")) == 2


def test_other_layouts(folders):
    folders("a/checkpoints/step-0008", "a/model", "b/model", "c/m-seed_1-step_20k", "d/seed3")
    folders("e[1]/s0/10", "e[1]/s1/10", "e[1]/s1/best")
    assert found("a") == [("a/checkpoints/step-0008", None, 8)]
    assert found("b") == [("b/model", None, None)]
    assert found("c") == [("c/m-seed_1-step_20k", 1, 20_000)]
    assert found("d") == [("d/seed3", 3, None)]
    assert found("./e[1]/s{seed}/{step}") == [("e[1]/s0/10", 0, 10), ("e[1]/s1/10", 1, 10)]


@pytest.mark.parametrize(
    ("models", "choice", "message"),
    [
        (["C:\\gone"], {}, "no folder matches"),
        (["./gone"], {}, "no folder matches"),
        (["run/a-1/config.json"], {}, "is a file"),
        (["."], {}, "holds no config.json"),
        (["run"], {}, "have the same step"),
        (["run/a-{epoch}"], {}, "has the field {epoch}"),
        (["run/a-{step}"], {"steps": [5]}, "none of the chosen"),
        (["run/a-{step}", "run/a-1"], {}, "both name run/a-1"),
        (["lab/m@step{step}"], {}, "needs --model-steps"),
        (["multiberts"], {"steps": [20]}, "has no step 20"),
        (["gpt2"], {"steps": [20]}, "no model is a series by step"),
    ],
)
def test_refusals(folders, models, choice, message):
    folders("run/a-1", "run/b-1")
    with pytest.raises(InputError, match=message):
        find_checkpoints(models, **choice)
