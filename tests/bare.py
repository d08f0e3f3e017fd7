"""The studies without their reports, whose figures take seconds."""

import inspect

from dualprocess import studies


def __getattr__(name):
    return inspect.unwrap(getattr(studies, name))
