import math
import re
import runpy
import sys
from pathlib import Path

import pytest

# The example for FSDP is run by integrations/test_two_ranks.py.
EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Runs a script as `python` would, without paying for the imports again."""

    def output_of(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return output_of


def values(output):
    """The last value printed for each `name=value`."""
    return {name: float(value) for name, value in re.findall(r"(\S+)=([\d.]+)", output)}


def resets(output):
    return [int(step) for step in re.findall(r"reset at step (\d+)", output)]


@pytest.mark.slow
def test_trainer_handles_unseen_tokens_only_with_the_callback(run):
    header, *rows = (line.split() for line in run("trainer_synthetic.py").splitlines()[-3:])
    results = {row[0]: dict(zip(header[1:], map(float, row[1:]), strict=True)) for row in rows}
    assert results["without"]["val"] >= 0.9
    assert results["without"]["unseen"] <= 0.1
    assert results["with"]["unseen"] >= 0.9


def test_plain_loop(run):
    forgetting = values(run("plain_loop.py", "--steps", "20"))
    plain = values(run("plain_loop.py", "--steps", "20", "--no-forgetting"))
    assert len(forgetting) == 5 and forgetting != plain
    assert forgetting["head_loss"] < forgetting["tail_loss"]


def test_lightning(run):
    pytest.importorskip("lightning")
    logged = values(run("lightning_module.py"))
    assert (logged["forgetting/resets"], logged["forgetting/last_reset"]) == (3, 15)
    assert logged["monitor/loss"] < math.log(256)


def test_accelerate(run):
    output = run("accelerate_loop.py")
    assert resets(output) == [10, 20, 30]
    assert values(output)["loss"] < math.log(256)


@pytest.mark.slow
def test_a_plain_module_points_at_a_name_that_it_never_saw(run):
    *_, guesses = run("new_names.py", "60").partition("...")
    assert "frobnitz" in guesses


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--masked"]], ids=["causal", "masked"])
def test_aliasing(run, flags):
    rows = [values(line) for line in run("aliasing.py", "--steps", "30", *flags).splitlines()]
    assert len({row["remembered"] for row in rows}) == 3
    assert all(row["remembered"] > 0.2 for row in rows)


@pytest.mark.slow
def test_resets_change_a_click_model_from_its_second_epoch(run):
    lines = run("click_model.py", "--rows", "2000", "--epochs", "3").splitlines()[1:]
    aucs = {line[:16].strip(): re.findall(r"0\.\d{3}", line)[1:] for line in lines}
    assert len(aucs) == 4
    assert aucs["reset all rows"][0] == aucs["plain"][0] and aucs["reset all rows"] != aucs["plain"]
