"""What keeps the package easy to find one's way in, and to extend."""

import ast
import sys
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import dualprocess
from dualprocess.cli import main
from dualprocess.cli.commands import COMMANDS, StudyCommand
from dualprocess.common.settings import Settings

SOURCE, TESTS = Path(dualprocess.__file__).parent, Path(__file__).parent


def nodes(file, kind):
    return [node for node in ast.walk(ast.parse(file.read_bytes())) if isinstance(node, kind)]


def test_no_module_starts_with_an_underscore():
    assert [file for file in SOURCE.rglob("_[a-z]*") if file.suffix in ("", ".py")] == []


def test_only_the_adapters_share_names_of_classes():
    homes = defaultdict(list)
    for file in SOURCE.rglob("*.py"):
        for node in nodes(file, ast.ClassDef):
            homes[node.name.lstrip("_")].append(file.parent.name)
    shared = {name: own for name, own in homes.items() if own[1:] and {*own} != {"integrations"}}
    assert shared == {}


def test_no_test_file_imports_another():
    found = [
        (file.name, node.module)
        for file in TESTS.rglob("*.py")
        for node in nodes(file, ast.ImportFrom)
        if ".test_" in f"{node.module}.{node.names[0].name}"
    ]
    assert found == []


def test_a_command_is_one_module_and_one_line(monkeypatch, tmp_path):
    printed = []
    monkeypatch.setattr("dualprocess.results.load", lambda folder: folder)
    module = SimpleNamespace(Settings=Settings, count=lambda settings, out, device: out)
    monkeypatch.setitem(sys.modules, "dualprocess.studies.counting", module)
    line = StudyCommand("count", ".counting:count", ".counting:Settings")
    monkeypatch.setitem(COMMANDS, "count", line)
    monkeypatch.setattr("dualprocess.cli.output.print_results", printed.append)
    assert main(["count", "--out", str(tmp_path)]) == 0 and printed == [tmp_path]
