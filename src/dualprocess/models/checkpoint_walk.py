"""What the studies of real models share: going through checkpoints that may be missing or huge."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from ..common.errors import InputError
from .loading import Files, Unusable, fetch, signature
from .network import NotFinite
from .series import Checkpoint

T = TypeVar("T")
_SCRATCH = ".probe-scratch"


def first_sound(checkpoints: Sequence[Checkpoint], look: Callable[[Checkpoint], T]) -> T:
    """What `look` finds in the first checkpoint of one model that is not missing or damaged."""
    errors = []
    for checkpoint in checkpoints:
        try:
            return look(checkpoint)
        except Unusable as error:
            errors.append(error)
    whole = f"none of the {len(errors)} checkpoints of {checkpoints[0].model} can be used: "
    raise InputError(f"{whole}{errors[0]}" if len(errors) > 1 else str(errors[0]))


def local_signature(checkpoint: Checkpoint) -> str | None:
    return signature(Path(checkpoint.source)) if checkpoint.local else None


def refuse_changed(checkpoint: Checkpoint, before: str | None, out: Path) -> None:
    if before and before != local_signature(checkpoint):
        raise InputError(
            f"the weights in {checkpoint.source} have changed since they were read into {out}; "
            "choose another folder with --out"
        )


@contextmanager
def working_on(
    checkpoint: Checkpoint, out: Path, *, tokenizer: str | None, allow_pickle: bool
) -> Iterator[tuple[Files, Path]]:
    """Yield a checkpoint's files and a scratch folder, into which a series is downloaded."""
    folder = out / _SCRATCH
    shutil.rmtree(folder, ignore_errors=True)  # What a killed process left.
    folder.mkdir()
    try:
        cache = folder if checkpoint.in_series else None
        yield fetch(checkpoint, tokenizer=tokenizer, allow_pickle=allow_pickle, cache=cache), folder
    except NotFinite:
        raise Unusable(f"{checkpoint.source} gives values that are not finite") from None
    finally:
        shutil.rmtree(folder, ignore_errors=True)
