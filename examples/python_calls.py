"""Writes a table of real events that needs no download: the calls in Python's standard library.

    python examples/python_calls.py data/calls.csv

A function is a session, and each name that it calls is an event. Modules come one after another,
and each brings names that no earlier one used.
"""

import ast
import csv
import sys
import sysconfig
from pathlib import Path

MODULES = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))


def calls(function):
    nodes = [node.func for node in ast.walk(function) if isinstance(node, ast.Call)]
    for node in sorted(nodes, key=lambda node: (node.end_lineno, node.end_col_offset)):
        if name := getattr(node, "id", None) or getattr(node, "attr", None):
            yield name


def events(modules):
    for file in modules:
        for node in ast.parse(file.read_bytes()).body:
            for function in node.body if isinstance(node, ast.ClassDef) else [node]:
                if isinstance(function, ast.FunctionDef):
                    session = f"{file.stem}.{function.name}:{function.lineno}"
                    yield from ((session, name) for name in calls(function))


if __name__ == "__main__":
    out = Path(sys.argv[1] if len(sys.argv) > 1 else "data/calls.csv")
    out.parent.mkdir(parents=True, exist_ok=True)
    with out.open("w", newline="", encoding="utf-8") as file:
        rows = [(time, *event) for time, event in enumerate(events(MODULES))]
        csv.writer(file).writerows([("time", "function", "call"), *rows])
