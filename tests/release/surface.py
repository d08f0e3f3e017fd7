"""The public names, arguments and flags, one to a line.

After adding to them, record them: `python -m tests.release.surface > tests/release/surface.txt`
"""

import dataclasses
import inspect
import pkgutil
import re
from contextlib import redirect_stdout, suppress
from importlib import import_module
from io import StringIO

import dualprocess
from dualprocess.cli import main
from dualprocess.cli.commands import COMMANDS


def lines():
    return sorted([*_library(), *_flags()])


def _library():
    found = pkgutil.walk_packages(dualprocess.__path__, "dualprocess.")
    for name in ["dualprocess", *(module.name for module in found if _may_be_public(module))]:
        module = import_module(name)
        for public in getattr(module, "__all__", ()):
            yield from _described(f"{name}.{public}", getattr(module, public))


def _may_be_public(module):
    """The package's own packages, and the adapters. Those that are have an `__all__`."""
    return (module.name.count(".") == 1 and module.ispkg) or ".integrations." in module.name


def _described(name, thing):
    yield name
    if inspect.isclass(thing) and issubclass(thing, Exception):
        return
    for place, parameter in enumerate(inspect.signature(thing).parameters.values()):
        if parameter.name != "self":
            where = f" at {place}" * (parameter.kind is parameter.POSITIONAL_OR_KEYWORD)
            yield f"{name}({parameter.replace(annotation=parameter.empty)}){where}"
    # A callback's methods are for its framework to call.
    if inspect.isclass(thing) and not name.endswith("Callback"):
        fields = dataclasses.fields(thing) if dataclasses.is_dataclass(thing) else ()
        for attribute, member in _members(thing).items():
            hidden = attribute.startswith("_") and attribute != "__call__"
            if hidden or attribute in [field.name for field in fields]:
                continue
            if inspect.isfunction(member):
                yield from _described(f"{name}.{attribute}", member)
            else:
                yield f"{name}.{attribute}"


def _members(kind):
    """With those that it inherits from a class of ours. Settings share only their plumbing."""
    bases = [base for base in kind.__mro__ if base.__module__.startswith("dualprocess")]
    bases = [kind] if kind.__name__.endswith("Settings") else bases
    return {name: member for base in reversed(bases) for name, member in vars(base).items()}


def _flags():
    for command in COMMANDS:
        with redirect_stdout(StringIO()) as text, suppress(SystemExit):
            main([command, "--help"])
        for flag in set(re.findall(r"--[a-z][a-z0-9-]*", _flag_columns(text.getvalue()))):
            yield f"dualprocess {command} {flag}"


def _flag_columns(text):
    """Where flags are listed, without the sentences that mention them."""
    plain = re.sub(r"\x1b\[[0-9;]*m", "", text)
    return " ".join(
        re.findall(r"^[│| ]{1,4}(?:-h, )?(--[a-z0-9-]+(?:, --[a-z0-9-]+)?)", plain, re.M)
    )


if __name__ == "__main__":
    print("\n".join(lines()))
