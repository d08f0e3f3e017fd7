"""Flags and config files for a settings dataclass."""

import argparse
import difflib
import inspect
import io
import tomllib
from collections.abc import Sequence
from dataclasses import MISSING, Field, dataclass, field, fields, make_dataclass
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, Generic, Literal, TypeVar, get_args, get_origin, get_type_hints

import tyro

from ..common.errors import InputError
from ..common.settings import Settings, convert, setting
from ..common.text import named, text_lines

S = TypeVar("S", bound=Settings)
_MAX_CHARACTERS = 1_000_000


@dataclass(frozen=True)
class Call(Generic[S]):
    """What the user asked a command to do."""

    settings: S
    out: Path
    device: str


def parse(kind: type[S], arguments: Sequence[str], *, command: str, out: str = "") -> Call[S]:
    """Read the fields of `kind`, `--out` and `--device` from `--config` and the flags, which win.

    `out` is the default folder, `runs/COMMAND` if empty; `{name}` in it stands for a setting.
    """
    default_out = out or f"runs/{command}"

    @dataclass(frozen=True, kw_only=True)
    class Common(Settings):
        out: Path = setting(
            Path(default_out), recorded=False, help="The results folder; a used one is resumed."
        )
        device: str = setting(
            "auto", recorded=False, help="cpu, cuda, cuda:1, ... auto takes a GPU if there is one."
        )
        config: Path | None = setting(
            None, recorded=False, help="A TOML file with flags as keys. Flags win."
        )

    hints = get_type_hints(kind) | get_type_hints(Common)
    saved = _config(arguments, {name: hints[name] for name in hints if name != "config"})
    parsed = read_flags([kind, Common], arguments, command=command, saved=saved)
    settings = kind(**{spec.name: parsed[spec.name] for spec in fields(kind)})
    folder = parsed["out"]
    if folder == Path(default_out):
        folder = Path(default_out.format(**vars(settings)))
    return Call(settings, folder.expanduser(), parsed["device"])


def read_flags(
    kinds: Sequence[type[Settings]],
    arguments: Sequence[str],
    *,
    command: str,
    saved: dict[str, Any],
) -> dict[str, Any]:
    """The fields of `kinds`, with `saved` as defaults. The first kind's docstring is the help."""
    hints = {name: hint for kind in kinds for name, hint in get_type_hints(kind).items()}
    specs = [(spec, hints[spec.name]) for kind in kinds for spec in fields(kind)]
    # In the help, what decides the results comes before how they are computed.
    specs.sort(key=lambda pair: not pair[0].metadata["recorded"])
    # A twin without the checks: the file and the flags may be valid only together.
    flags = make_dataclass("Flags", [_flag(*pair, saved) for pair in specs], kw_only=True)
    summary = inspect.cleandoc(kinds[0].__doc__ or "")
    parsed: Any = tyro.cli(
        flags, args=arguments, prog=f"dualprocess {command}", description=summary
    )
    return {
        name: value[0] if _several(hints[name]) and len(value) == 1 else value
        for name, value in vars(parsed).items()
    }


def _several(kind: Any) -> Any:
    """The tuple in a type such as `int | tuple[int, ...]`, or None."""
    return next((option for option in get_args(kind) if get_origin(option) is tuple), None)


def _flag(spec: Field[Any], kind: Any, saved: dict[str, Any]) -> tuple[str, Any, Any]:
    default = saved.get(spec.name, spec.default)
    if several := _several(kind):
        kind, default = several, default if isinstance(default, tuple) else (default,)
    unset = default is None or default == ()
    looks: dict[str, Any] = {"help_behavior_hint": ""} if unset else {}
    if kind is not bool:
        looks["metavar"] = _metavar(kind, "MODEL" if spec.metadata["positional"] else "TEXT")
    marks: list[Any] = [tyro.conf.arg(help=spec.metadata["help"], **looks)]
    if spec.metadata["positional"]:
        marks.append(tyro.conf.Positional)
    return (
        spec.name,
        Annotated[kind, *marks],
        field() if default is MISSING else field(default=default),
    )


def _metavar(kind: Any, text: str) -> str:
    """What a flag takes, as the help shows it. `text` stands for a string."""
    if get_origin(kind) is tuple:
        return _metavar(get_args(kind)[0], text) + "..."
    if get_origin(kind) is Literal:
        return "|".join(get_args(kind))
    if options := get_args(kind):
        return "|".join(_metavar(option, text) for option in options if option is not NoneType)
    return {int: "N", float: "X", Path: "PATH", str: text}[kind]


def _config(arguments: Sequence[str], hints: dict[str, Any]) -> dict[str, Any]:
    finder = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    finder.add_argument("--config", type=Path, nargs="?")
    path = finder.parse_known_args(arguments)[0].config
    values = {}
    for key, value in _read_toml(path).items() if path else ():
        name = key.replace("-", "_")
        if name not in hints:
            close = difflib.get_close_matches(name.lower(), hints, n=1)
            advice = f"did you mean {close[0]!r}?" if close else "keys are the flags in --help"
            raise InputError(f"{path}: unknown key {key!r}; {advice}")
        if name in values:
            raise InputError(f"{path}: {name} is set twice")
        values[name] = convert(f"{path}: {key}", value, hints[name])
    return values


def _read_toml(path: Path) -> dict[str, Any]:
    text = io.StringIO()
    with named(path, "the config file"):
        for line in text_lines(path):
            text.write(line)
            if text.tell() > _MAX_CHARACTERS:
                raise InputError(f"{path} is larger than a config file may be (1 MB)")
    try:
        return tomllib.loads(text.getvalue())
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    except RecursionError:
        raise InputError(f"{path} is nested too deeply") from None
