"""Writing the checkpoints, notes and models of a results folder."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from . import folder_format
from .folder_format import DATA, PARTIAL, Arrays, write_atomically


class Store:
    """Writes the files of a results folder that belong to one run or job, so it needs no lock."""

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path)

    def write_note(self, name: str, data: Any) -> None:
        """Save JSON that is no metric, such as timings or counts of what was skipped."""
        write_atomically(folder_format.note_file(self.path, name), folder_format.encode_json(data))

    def write_arrays(self, name: str, arrays: Arrays) -> None:
        """Save arrays that the report draws."""
        file = self.path / DATA / f"{name}.safetensors"
        write_atomically(file, folder_format.encode_arrays(arrays))

    def write_checkpoint(self, name: str, arrays: Arrays, state: Any) -> None:
        """Save arrays together with JSON `state`."""
        file = folder_format.checkpoint_file(self.path, name)
        write_atomically(file, folder_format.encode_arrays(arrays, state))

    @contextmanager
    def write_folder(self, name: str) -> Iterator[Path]:
        """Yield a hidden folder to fill. Once whole, it becomes `name`, or its files move there.

        Other files in `name` are the user's, and stay.
        """
        folder = self.path / name
        draft = folder.with_name(f".{folder.name}{PARTIAL}")
        shutil.rmtree(draft, ignore_errors=True)  # What a killed process left.
        try:
            draft.mkdir(parents=True)
            yield draft
            for file in filter(Path.is_file, draft.rglob("*")):
                with file.open("rb+") as content:
                    os.fsync(content.fileno())
                # safetensors writes files that only their owner can read.
                file.chmod(draft.stat().st_mode & 0o666)
            _move_into(folder, draft)
        except Exception as error:
            # How safetensors and tokenizers report a full disk.
            if isinstance(error, SafetensorError) or "(os error " in str(error):
                raise OSError(errno.EIO, str(error), str(folder)) from None
            raise
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def _move_into(folder: Path, draft: Path) -> None:
    """Move the files of `draft` into `folder`.

    The files that describe a folder are removed first and arrive last. So after a crash, a
    mixture of old and new files never looks whole.
    """
    if not folder.exists():
        draft.rename(folder)
        return
    names = [file.relative_to(draft) for file in draft.rglob("*") if file.is_file()]
    names.sort(key=lambda name: name.name in ("config.json", "about.json"))
    for name in reversed(names):
        (folder / name).unlink(missing_ok=True)
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (draft / name).replace(folder / name)
