"""What keeps the package easy to find one's way in, and to extend."""

import ast
import shutil
import subprocess
import sys
from pathlib import Path

import dualprocess

SOURCE, TESTS = Path(dualprocess.__file__).parent, Path(__file__).parent
NEW_JOB = {
    "settings.py": """
from dataclasses import dataclass
from ..common.settings import Settings, setting

@dataclass(frozen=True, kw_only=True)
class CountSettings(Settings):
    to: int = setting(3, help="How far.")
""",
    "study.py": """
from ..results.writer import ResultsWriter

def count(settings, *, out, device):
    with ResultsWriter(out, kind="counts", settings=vars(settings), device=device):
        pass
""",
    "page/sections.py": """
from ...pages.page import Section, Table

def sections(results):
    return [Section("A count", [])]

def summary(results):
    return Table(["Result"], [[f"Counted to {results.manifest['settings']['to']}"]])
""",
}


def nodes(file, kind):
    return [node for node in ast.walk(ast.parse(file.read_bytes())) if isinstance(node, kind)]


def test_no_module_starts_with_an_underscore():
    assert [file for file in SOURCE.rglob("_[a-z]*") if file.suffix in ("", ".py")] == []


def test_no_test_file_imports_another():
    found = [
        (file.name, node.module)
        for file in TESTS.rglob("*.py")
        for node in nodes(file, ast.ImportFrom)
        if ".test_" in f"{node.module}.{node.names[0].name}"
    ]
    assert found == []


def test_a_job_is_one_folder_and_one_line(tmp_path):
    package = shutil.copytree(SOURCE, tmp_path / "dualprocess")
    for name, code in NEW_JOB.items():
        (package / "counting" / name).parent.mkdir(parents=True, exist_ok=True)
        (package / "counting" / name).write_text(code)
    table, line = package / "jobs.py", 'Job("count", "counting", "counts", "count"),'
    table.write_text(table.read_text().replace("JOBS = [", f"JOBS = [{line}"))
    command = [sys.executable, "-m", "dualprocess", "count", "--to", "7"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "Counted to 7" in done.stdout, done.stderr
    assert "A count" in (tmp_path / "runs/count/report.html").read_text("utf-8")
