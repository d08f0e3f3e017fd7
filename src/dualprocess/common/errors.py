"""The errors that the command reports without a traceback."""


class InputError(ValueError):
    """A setting, file or folder cannot be used. The message names the cause.

    The command prints it without a traceback and exits with status 2.
    """


class RunsFailed(RuntimeError):
    """Some runs of a sweep failed. The others have ended, and the report is written."""
