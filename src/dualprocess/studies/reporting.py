"""A study returns results. Its public name also builds their page."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar, cast

from ..common.errors import RunsFailed
from ..common.processes import is_main_process
from ..report import build
from ..results.reader import read_manifest

F = TypeVar("F", bound=Callable[..., Any])


def reported(study: F) -> F:
    """The study alone is `inspect.unwrap` of what this returns."""

    @wraps(study)
    def with_report(*arguments: Any, out: Any, **options: Any) -> Any:
        try:
            found = study(*arguments, out=out, **options)
        except RunsFailed:
            build(out)  # Of the runs that did not fail.
            raise
        # Every process of a launcher trains one language model; other studies are each one's own.
        if is_main_process() or read_manifest(Path(out))["kind"] not in ("language", "adapt"):
            build(out)
        return found

    return cast(F, with_report)
