"""Compiling the native kernel for this processor, once, into the user's cache."""

import ctypes
import hashlib
import os
import shlex
import shutil
import subprocess
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

from .base import Unavailable

_SOURCES = Path(__file__).with_name("kernel")
# No -ffast-math: the kernel relies on NaN to show divergence, and on its own order of sums.
_FLAGS = ("-std=c++17", "-O3", "-ffp-contract=fast", "-fno-math-errno", "-fPIC", "-pthread")
# x86 compilers take the first; Arm ones, the second.
_TUNING = (("-march=native", "-mprefer-vector-width=512"), ("-mcpu=native",))
# Python does not look for MinGW's own libraries on the path. And its GCC does not align the stack
# for wide vectors, so the assembler must not count on that.
_MINGW = ("-static", "-Wa,-muse-unaligned-vector-move")


def native_library(length: int, answers: int) -> ctypes.CDLL:
    """The kernel for a task's sentences, built with `$CXX` or the path's first compiler."""
    command = split_command(os.environ.get("CXX", ""))
    names = command[:1] or ["c++", "g++", "clang++"]
    compiler = next(filter(None, map(shutil.which, names)), None)
    if compiler is None:
        raise Unavailable(f"no C++ compiler was found (tried {', '.join(names)})")
    try:
        return _load(
            (compiler, *command[1:], f"-DTASK_LENGTH={length}", f"-DTASK_ANSWER={answers}")
        )
    except OSError as error:
        raise Unavailable(f"the kernel could not be built or loaded: {error}") from None


def split_command(line: str) -> list[str]:
    """The words of a command. Quotes group them, and a backslash is itself, as in Windows paths."""
    words = shlex.shlex(line, posix=True)
    words.whitespace_split, words.escape, words.commenters = True, "", ""
    return list(words)


@cache
def _load(compiler: tuple[str, ...]) -> ctypes.CDLL:
    command, macros = _tuned(compiler)
    # The macros name the compiler and the instruction set, so machines can share a home folder.
    parts = [shlex.join(command).encode(), macros.encode()]
    parts += [source.read_bytes() for source in sorted(_SOURCES.iterdir())]
    stem, folder = f"step-{_digest(b''.join(parts))}", user_cache_path("dualprocess")
    with suppress(OSError):
        # Loading a damaged file would kill the process, so its name ends in its checksum.
        for cached in folder.glob(f"{stem}-*.so"):
            if cached.name == f"{stem}-{_digest(cached.read_bytes())}.so":
                return ctypes.CDLL(str(cached))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True)
    except OSError:  # No writable cache: build for this process only.
        scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    with scratch:  # Windows cannot delete a library that is loaded.
        built = Path(scratch.name) / f"{stem}.so"
        done = _run([*command, "-shared", str(_SOURCES / "step.cpp"), "-o", str(built)])
        if done.returncode:
            lines = done.stderr.splitlines() or ["no message"]
            reason = next((line for line in lines if "error" in line), lines[0])
            raise Unavailable(f"{compiler[0]} could not compile the kernel: {reason}")
        with suppress(OSError):
            built = built.replace(folder / f"{stem}-{_digest(built.read_bytes())}.so")
        return ctypes.CDLL(str(built))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]


def _tuned(compiler: tuple[str, ...]) -> tuple[list[str], str]:
    """The command with the tuning flags that it accepts, and the macros that it then defines."""
    for tuning in _TUNING:
        command = [compiler[0], *_FLAGS, *tuning, *compiler[1:]]
        done = _run([*command, "-dM", "-E", "-x", "c++", os.devnull])
        if not done.returncode:
            is_mingw = "__MINGW32__" in done.stdout
            return [*command, *(_MINGW if is_mingw else ())], done.stdout
    raise Unavailable(f"{compiler[0]} does not work as a GCC or Clang compiler of C++17")


def _run(command: list[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
