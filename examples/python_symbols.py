"""Writes Python's standard library as symbols, a module to a line. Nothing is downloaded.

    python examples/python_symbols.py data/code

Every tenth module goes to dev.txt, and the others to train.txt. Comments are left out.
"""

import random
import sys
import sysconfig
import tokenize
from pathlib import Path

NAMES = {"STRING": "STR", "FSTRING_START": "STR", "NEWLINE": ";", "INDENT": "{", "DEDENT": "}"}
LEFT_OUT = {"site-packages", "test", "tests", "idle_test", "idlelib", "encodings", "turtledemo"}


def symbols(file):
    with file.open("rb") as content:
        for token in tokenize.tokenize(content.readline):
            kind = tokenize.tok_name[token.type]
            if kind in NAMES or kind in ("NAME", "OP", "NUMBER"):
                yield NAMES.get(kind, token.string)


def write(folder):
    library = Path(sysconfig.get_path("stdlib"))
    files = [f for f in library.rglob("*.py") if not LEFT_OUT & {*f.relative_to(library).parts}]
    lines = [line for file in sorted(files) if (line := " ".join(symbols(file)))]
    random.Random(0).shuffle(lines)
    folder.mkdir(parents=True, exist_ok=True)
    for name, held in {"train": False, "dev": True}.items():
        part = [line for number, line in enumerate(lines) if (number % 10 == 0) == held]
        (folder / f"{name}.txt").write_text("\n".join(part) + "\n", "utf-8")


if __name__ == "__main__":
    write(Path(sys.argv[1] if len(sys.argv) > 1 else "data/code"))
