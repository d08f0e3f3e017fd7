import subprocess
import sys
from dataclasses import dataclass

import pytest

from dualprocess.cli import main
from dualprocess.cli.commands import COMMANDS
from dualprocess.cli.flags import parse
from dualprocess.common.settings import Settings, setting
from dualprocess.studies import DemoSettings, TrainSettings


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--vocab 101", "vocab must be even"),
        ("--alpha 1 -0.5", "alpha must be at least 0, not -0.5"),
        ("--alpha nan", "alpha must be a number"),
        ("--until 100", "--until needs --every"),
        ("--keep-top 5", "--keep-top needs --every"),
        ("--every 0", "every must be at least 1"),
        ("--every 5 --vocab 20 --keep-top 11", "cannot keep the top 11"),
        ("--every 5 --reset-std 0", "reset_std must be above 0"),
        ("--dropout 1", "dropout must be below 1"),
        ("--heads 3", "multiple of heads"),
        ("--seed", "seed needs at least one value"),
        ("--width 1000000", "too large for memory"),
        ("--vocab 10000000 --batch 100000", "too large for memory"),
        ("--device tpu", "device 'tpu' cannot be used"),
        ("--config nowhere.toml", "cannot read the config file nowhere.toml"),
        ("--seed {many} --alpha 0 1 2".format(many=" ".join(map(str, range(4000)))), "limit is"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_settings_are_refused_before_anything_is_written(tmp_path, capsys, flags, cause):
    assert main(["train", *flags.split(), "--out", str(tmp_path / "out")]) == 2
    message = capsys.readouterr().err
    assert cause in message and message.count("\n") == 1
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("out", ["file", "file/folder"])
def test_an_unwritable_folder_is_refused(tmp_path, capsys, out):
    (tmp_path / "file").touch()
    assert main(["demo", "--out", str(tmp_path / out)]) == 2
    assert "cannot write to the folder" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"stpes = 5", "unknown key 'stpes'; did you mean 'steps'?"),
        (b"steps = 'five'", "steps must be a whole number, not 'five'"),
        (b"out = ''", "out must be a path"),
        (b"steps = true", "steps must be a whole number"),
        (b"seed = [[1]]", "seed must be a whole number"),
        (b"steps = 5\nalpha = 1,5", "line 2"),
        (b"keep-top = 1\nkeep_top = 2", "set twice"),
        (b"\n# caf\xe9", "line 2: not UTF-8"),
        (b"seed = " + b"[" * 5000, "nested"),
        ((b"#" * 999 + b"\n") * 1_001, "larger than"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_config_file_is_named(tmp_path, capsys, content, cause):
    (tmp_path / "c.toml").write_bytes(content)
    assert main(["train", "--config", str(tmp_path / "c.toml")]) == 2
    message = capsys.readouterr().err
    assert cause in message and "c.toml" in message


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_flags_win_over_the_config_file(tmp_path, encoding):
    lines = [
        "alpha = 1",
        'until = [50, "none"]',
        "keep-top = 2",
        "steps = 9",
        "causal = true",
        'out = "x"',
    ]
    (tmp_path / "c.toml").write_bytes("\r\n".join(lines).encode(encoding))
    flags = ["--steps", "7", "--config", str(tmp_path / "c.toml"), "--every", "5", "None"]
    call = parse(TrainSettings, flags, command="train")
    assert call.settings == TrainSettings(
        alpha=1, until=[50, None], keep_top=2, steps=7, causal=True, every=[5, None]
    )
    assert str(call.out) == "x"


def test_each_seed_of_the_demo_has_its_own_default_folder():
    call = parse(DemoSettings, ["--seed", "3"], command="demo", out="runs/demo-{seed}")
    assert call.out.as_posix() == "runs/demo-3"


@pytest.mark.slow
@pytest.mark.parametrize("command", [[], *([name] for name in COMMANDS)], ids=str)
def test_help_does_not_import_torch(command):
    arguments = [sys.executable, "-X", "importtime", "-m", "dualprocess", *command, "--help"]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "usage" in done.stdout and "dualprocess" in imported
    assert not imported & {"torch", "pandas", "matplotlib"}


@pytest.mark.parametrize(
    ("flags", "layers"), [("", 6), ("--layers 2", 2), ("--layers 1 2", (1, 2))]
)
def test_a_flag_may_take_one_value_or_several(flags, layers):
    @dataclass(frozen=True, kw_only=True)
    class Grid(Settings):
        layers: int | tuple[int, ...] = setting(6, help="Layers.")

    assert parse(Grid, flags.split(), command="grid").settings == Grid(layers=layers)
