"""A study returns results. Its public name also builds their page."""

from collections.abc import Callable
from functools import wraps
from os import PathLike
from typing import Any

from ..common.errors import RunsFailed
from ..common.processes import is_main_process
from ..jobs import Job
from ..report import build


def reported(job: Job) -> Callable[..., Any]:
    """The study alone is `inspect.unwrap` of what this returns."""
    study = job.study()

    @wraps(study)
    def with_report(*arguments: Any, out: str | PathLike[str], **options: Any) -> Any:
        try:
            found = study(*arguments, out=out, **options)
        except RunsFailed:
            build(out)  # Of the runs that did not fail.
            raise
        if is_main_process() or not job.distributed:
            build(out)
        return found

    return with_report
