"""A user's task or model: loading it from `FILE.py:NAME`, and pointing at its errors."""

import sys
import traceback
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ..common.errors import InputError

if TYPE_CHECKING:
    Code = str | Callable[..., Any]
    """`FILE.py:NAME`, or from Python the class or function itself."""
else:
    Code = str  # As a flag.


def load(code: Code) -> Any:
    """What `FILE.py:NAME` names. A class or function is itself."""
    if not isinstance(code, str):
        return code
    file, _, name = code.rpartition(":")
    if not (file and name.isidentifier()):
        raise InputError(f"expected FILE.py:NAME, not {code!r}")
    path = Path(file).expanduser()
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    with blaming(code):
        module = _run(path.absolute(), path.read_bytes())
    if not hasattr(module, name):
        defined = [
            n for n, x in vars(module).items() if getattr(x, "__module__", 0) == module.__name__
        ]
        raise InputError(f"{path} defines no {name}; it has {', '.join(defined) or 'no class'}")
    return getattr(module, name)


def anchored(code: Any) -> Any:
    """`code`, as a job in another folder can find it."""
    if isinstance(code, str) and ":" in code:
        return str(Path(code).expanduser().absolute())
    return code


def label(code: Code) -> str:
    """The name of `code` in a results folder. It has no path, so the file may move."""
    if isinstance(code, str):
        return code.rpartition(":")[2]
    return getattr(code, "__name__", type(code).__name__)


@contextmanager
def blaming(code: Code) -> Iterator[None]:
    """What the user's code raises becomes bad input, with its file and line."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        file = anchored(code).rpartition(":")[0] if isinstance(code, str) else ""
        frames = traceback.extract_tb(error.__traceback__)
        places = [f"{file}, line {frame.lineno}" for frame in frames if frame.filename == file]
        kind = "" if type(error) is ValueError else f"{type(error).__name__}: "
        raise InputError(f"{places[-1] if places else label(code)}: {kind}{error}") from error


@cache
def _run(path: Path, source: bytes) -> ModuleType:
    """Run a user's file. As for a script, the files beside it can be imported."""
    module = ModuleType(f"own_{zlib.crc32(bytes(path) + source):08x}")
    module.__file__, sys.modules[module.__name__] = str(path), module  # Dataclasses look there.
    sys.path.append(str(path.parent))
    exec(compile(source, str(path), "exec"), vars(module))
    return module
