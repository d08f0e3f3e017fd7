"""The manual's figures come from benchmarks/, which import private modules. So each is run once."""

import re
import runpy
import socket
import sys
from pathlib import Path

import pytest
import torch

FOLDER = Path(__file__).parents[2] / "benchmarks"
SOURCES = {file: file.read_text("utf-8") for file in sorted(FOLDER.rglob("*.py"))}
SCRIPTS = [file for file, source in SOURCES.items() if '__name__ == "__main__"' in source]
FIGURE = re.compile(r"(?<![\w.])\d+(?:[.,]\d+|%)")  # A plain count or a name is no measurement.
IN_THE_TABLE = {
    FOLDER / command.split()[0] for command in runpy.run_path(FOLDER / "speeds.py")["BENCHMARKS"]
}


def faults(printed, source, *, has_row):
    """What keeps a benchmark's output from being figures that it has measured."""

    measured = set(FIGURE.findall(printed)) - set(FIGURE.findall(source))
    rows = [line for line in printed.splitlines() if line.startswith("=> ")]
    figures = [row.partition(": ")[2] for row in rows]
    checks = {
        "it prints no figure that it has measured": measured,
        "a figure is not finite": not re.search(r"(?<![a-z])(nan|inf)(?![a-z])", printed, re.I),
        "it prints a traceback": "Traceback" not in printed,
        "it gives the table of speeds no row": rows or not has_row,
        "a row of that table has no figure": all(re.search(r"\d", text) for text in figures),
    }
    return [fault for fault, passes in checks.items() if not passes]


@pytest.mark.parametrize(
    ("printed", "fault"),
    [
        ("=> Step: 12.5 ms", ""),
        ("=> Step: 2 layers of gpt2 at 0.5", "no figure that it has measured"),
        ("=> Step: 12.5 ms, nan% slower", "not finite"),
        ("Step: 12.5 ms", "no row"),
        ("12.5\n=> Step of gpt2: failed", "has no figure"),
    ],
)
def test_the_check_of_a_benchmarks_output_can_fail(printed, fault):
    found = faults(printed, "rate = 0.5", has_row=True)
    assert [fault in one for one in found] == ([True] if fault else [])


def test_the_table_of_speeds_names_benchmarks_that_exist():
    assert not IN_THE_TABLE.difference(SCRIPTS)


def test_every_other_file_is_imported_by_a_benchmark():
    code = "".join(SOURCES.values())
    names = [file.stem for file in SOURCES if file not in SCRIPTS]
    assert [n for n in names if f"import {n}" not in code and f"from {n} import" not in code] == []


@pytest.mark.slow
@pytest.mark.parametrize("script", SCRIPTS, ids=lambda file: file.relative_to(FOLDER).as_posix())
def test_a_benchmark_prints_figures_at_its_tiny_size(script, tmp_path, monkeypatch, capfd):
    assert "tiny" in SOURCES[script], "it would run at its full size"
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(script.parent)
    monkeypatch.setattr(sys, "argv", [str(script), "--tiny"])
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *_, **__: pytest.fail(f"needs {host}"))
    threads = torch.get_num_threads()
    try:
        runpy.run_path(str(script), run_name="__main__")
    finally:
        torch.set_num_threads(threads)
        for file in script.parent.glob("*.py"):  # Other folders' helpers may have the same names.
            if getattr(sys.modules.get(file.stem), "__file__", None) == str(file):
                del sys.modules[file.stem]
    assert faults(capfd.readouterr().out, SOURCES[script], has_row=script in IN_THE_TABLE) == []
