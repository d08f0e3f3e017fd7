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
IN_THE_TABLE = {
    FOLDER / command.split()[0] for command in runpy.run_path(FOLDER / "speeds.py")["BENCHMARKS"]
}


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
    printed = capfd.readouterr().out
    assert any(letter.isdigit() for letter in printed)
    if script in IN_THE_TABLE:
        assert re.search(r"^=> .+: .*\d", printed, re.MULTILINE), "it gives the table no row"
