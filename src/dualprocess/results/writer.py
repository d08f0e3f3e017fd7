"""Creating, resuming and writing a results folder."""

import json
import platform
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib import metadata
from os import PathLike
from pathlib import Path
from typing import Any, Self

import pandas as pd
from filelock import FileLock, Timeout

from ..common.errors import InputError
from ..common.progress import warn
from . import folder_format, migrations, reader
from .folder_format import (
    CHECKPOINTS,
    DATA,
    FAILED,
    FIGURES,
    FINISHED,
    FORMAT,
    LOCK,
    MANIFEST,
    METRIC_COLUMNS,
    METRICS,
    PARTIAL,
    REPORT,
    RUNS,
    UNFINISHED,
    Metric,
    write_atomically,
)
from .notes import read_manifest
from .store import Store

_LIBRARIES = ("dualprocess", "torch", "transformers", "numpy", "scikit-learn")
_WRITTEN = (RUNS, METRICS, REPORT, CHECKPOINTS, FIGURES)


class ResultsWriter(Store):
    """Holds a results folder for one process. Every file is replaced atomically.

    Entering creates the folder, or resumes it if it holds the same `kind` and `settings`. `also`
    names what will be written beyond the usual files, so that nothing of the user's is replaced.
    `absent` has the value of each setting that an older folder may lack. Those in `may_grow`
    may be larger than the folder's, which then takes them. `facts` go into the manifest of a new
    folder, and are never compared.
    """

    def __init__(
        self,
        path: str | PathLike[str],
        *,
        kind: str,
        settings: Mapping[str, Any],
        device: str,
        absent: Mapping[str, Any] | None = None,
        also: Sequence[str] = (),
        may_grow: Sequence[str] = (),
        facts: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(path)
        self.runs: dict[str, Mapping[str, Any]] = {}
        """The row of each run, by name. Cells read from an earlier process are text."""
        self._kind, self._device, self._also, self._may_grow = kind, device, also, may_grow
        self._settings = json.loads(folder_format.encode_json(dict(settings)))
        self._absent = json.loads(folder_format.encode_json(dict(absent or {})))
        self._facts = facts or {}
        self._metrics: dict[str, list[Metric]] = {}
        self._encoded: dict[str, bytes] = {}  # So a flush formats only the runs that changed.
        self._damage: dict[str, str] = {}
        self._owes_notice = False  # That an older folder goes on under today's rules.
        self._held: set[str] = set()  # The tables that another program has open.
        self._lock = FileLock(self.path / LOCK, timeout=0)

    def __enter__(self) -> Self:
        with self._opening():
            self._acquire()
            try:
                self._open()
            except BaseException:
                self._lock.release()
                raise
        return self

    def __exit__(self, *exception: object) -> None:
        for name in self._held:
            with suppress(OSError):  # If it is still held, the next command replaces it.
                folder_format.waiting_file(self.path / name).replace(self.path / name)
        self._lock.release()

    @contextmanager
    def reserved(self) -> Iterator[None]:
        """Keep other processes out, before the folder is bound to these settings by entering.

        If it never is, and holds nothing, it is removed.
        """
        with self._opening():
            self._acquire()
        try:
            yield
        finally:
            is_unused = not (self.path / MANIFEST).exists()
            if is_unused:
                with suppress(OSError):  # Windows removes it on release.
                    (self.path / LOCK).unlink()
            self._lock.release()
            if is_unused:
                with suppress(OSError):
                    self.path.rmdir()

    def check(self) -> bool:
        """Refuse a folder that holds something else. Returns whether it has been used."""
        if (self.path / MANIFEST).exists():
            return self._is_resumed(read_manifest(self.path))
        if self.path.is_file():
            raise InputError(f"cannot write to the folder {self.path}: it is a file")
        for name in (*_WRITTEN, *self._also):
            # The first process of several may have made the manifest by now.
            if (self.path / name).exists() and not (self.path / MANIFEST).exists():
                raise InputError(
                    f"{self.path} already holds {name} but no {MANIFEST}; "
                    "choose another folder, so that nothing is overwritten"
                )
        return False

    def read(self) -> bool:
        """Take in what the folder holds, without writing. Returns whether it has been used."""
        if not self.check():
            return False
        try:
            tables = reader.read_tables(self.path, may_be_lost=True)
        except InputError as error:
            raise InputError(f"{error}. Mend it, or delete it to have it made again") from None
        # A run that is left out comes back from its checkpoint, or is computed again.
        self._damage = tables.damage
        metrics: dict[str, list[Metric]] = {}
        for run, step, layer, name, value in tables.metrics.to_numpy(object):
            layer = None if layer is pd.NA else layer
            metrics.setdefault(run, []).append(Metric(step, layer, name, value))
        for row in tables.runs.to_dict("records"):
            run = row["run"]
            if run not in tables.damage and (run in metrics or row.get("status") != FINISHED):
                cells = {str(column): cell for column, cell in row.items()}
                self.set_run(run, cells, metrics.get(run, ()))
        return True

    def metrics(self, run: str) -> list[Metric]:
        """The metrics of `run` so far."""
        return list(self._metrics.get(run, ()))

    def last_step(self, run: str) -> int:
        """Where `runs.csv` says that `run` ended."""
        try:
            return int(str(self.runs[run].get("last_step")).strip().removesuffix(".0"))
        except ValueError:
            raise InputError(
                f"{self.path / RUNS} is damaged: run {run!r} has no valid last_step"
            ) from None

    def set_run(self, run: str, row: Mapping[str, Any], metrics: Iterable[Metric]) -> None:
        """Replace the row and all metrics of `run`. They reach the disk at the next `flush`."""
        metrics = list(metrics)
        goes_on = row.get("status") == UNFINISHED or len(metrics) > len(self.metrics(run))
        if self._owes_notice and goes_on:
            warn(migrations.notice(self.path))
            self._owes_notice = False
        self.runs[run] = {"run": run, **row}
        self._metrics[run] = metrics
        self._encoded.pop(run, None)

    def flush(self) -> None:
        """Write `runs.csv`, `metrics.csv`, and a note by which a loss of rows is noticed.

        After a crash there may be no note, and a listed run may lack metrics.
        """
        columns = list(dict.fromkeys(["run", *(key for row in self.runs.values() for key in row)]))
        rows = ([row.get(column) for column in columns] for row in self.runs.values())
        for run in self.runs.keys() - self._encoded.keys():
            self._encoded[run] = folder_format.encode_rows((run, *row) for row in self.metrics(run))
        header = folder_format.encode_rows([METRIC_COLUMNS])
        tables = {
            RUNS: folder_format.encode_rows([columns, *rows]),
            METRICS: b"".join([header, *(self._encoded[run] for run in self.runs)]),
        }
        folder_format.note_file(self.path, reader.TABLES_NOTE).unlink(missing_ok=True)
        for name, content in tables.items():
            self._write_table(name, content)
        ends = {name: _last_line(content) for name, content in tables.items()}
        counts = {run: len(self._metrics[run]) for run in self.runs}
        note = {"metrics": counts, "ends": ends, "numbers": list(filter(self._is_numeric, columns))}
        self.write_note(reader.TABLES_NOTE, note)

    def _write_table(self, name: str, content: bytes) -> None:
        """Windows replaces no file that a spreadsheet has open, so the table may have to wait."""
        file = self.path / name
        waiting = folder_format.waiting_file(file)
        try:
            write_atomically(file, content)
        except PermissionError:
            write_atomically(waiting, content)
            if name not in self._held:
                warn(
                    f"{file} cannot be replaced; is it open in a spreadsheet? The run goes on. "
                    f"Until that file is closed, the newest table is {waiting.name}."
                )
            self._held.add(name)
        else:
            waiting.unlink(missing_ok=True)
            self._held.discard(name)

    def _is_numeric(self, column: str) -> bool:
        cells = [str(row[column]) for row in self.runs.values() if row.get(column) is not None]
        return any(cells) and all(map(reader.is_number, filter(None, cells)))

    def _acquire(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        self._lock.acquire()

    @contextmanager
    def _opening(self) -> Iterator[None]:
        try:
            yield
        except Timeout:
            raise InputError(f"{self.path} is in use by another process") from None
        except OSError as error:
            reason = "it is a file" if self.path.is_file() else error.strerror
            raise InputError(f"cannot write to the folder {self.path}: {reason}") from None

    def _open(self) -> None:
        if not self.read():
            self._create()
        else:
            manifest = read_manifest(self.path)
            self._owes_notice = migrations.is_older(manifest)
            if grown := self._grown(manifest["settings"]):
                manifest["settings"] |= grown
                write_atomically(self.path / MANIFEST, folder_format.encode_json(manifest))
        if self._damage:
            self._set_aside()
        for name in ("", DATA, CHECKPOINTS):
            for leftover in (self.path / name).glob(f".*.[0-9]*{PARTIAL}"):
                if leftover.is_file():  # `write_folder` clears up after itself.
                    leftover.unlink(missing_ok=True)
        self.flush()

    def _set_aside(self) -> None:
        """Keep the damaged tables, since the rows of incomplete runs are about to go."""
        for name in (RUNS, METRICS):
            file = folder_format.newest_table(self.path, name)
            if file.exists():
                write_atomically(self.path / DATA / f"damaged-{name}", file.read_bytes())
        cause, count = next(iter(self._damage.values())), len(self._damage)
        warn(f"{cause}. Runs to restore or compute again: {count}.")

    def _create(self) -> None:
        if (self.path / MANIFEST).exists():  # Other settings, which never trained.
            for file in folder_format.model_files(untrained := self.path / CHECKPOINTS / "step-0"):
                file.unlink()
            with suppress(OSError):  # It may hold files of the user's.
                untrained.rmdir()
            self.flush()
        manifest = {
            "format": FORMAT,
            "kind": self._kind,
            "rules": migrations.RULES,
            "settings": self._settings,
            "versions": _versions(),
            "device": self._device,
            **self._facts,
        }
        write_atomically(self.path / MANIFEST, folder_format.encode_json(manifest))

    def _is_resumed(self, manifest: Mapping[str, Any]) -> bool:
        """Whether the folder has these settings. Other settings are refused, unless they made no
        progress, as when they ran out of memory."""
        advice = "choose another folder with --out"
        if manifest["kind"] != self._kind:
            raise InputError(f"{self.path} holds {manifest['kind']} results; {advice}")
        saved = manifest["settings"]
        ignored = dict.fromkeys(migrations.not_compared(manifest))
        then, now = saved | self._grown(saved) | ignored, self._settings | ignored
        found = differences(then, now, self._absent)
        if found and has_progress(self.path, self._also):
            shown = "; ".join(found[:5]) + ("; and more" if len(found) > 5 else "")
            raise InputError(f"{self.path} was made with other settings ({shown}); {advice}")
        return not found

    def _grown(self, saved: Mapping[str, Any]) -> dict[str, Any]:
        """The settings of `may_grow` that are larger now than the `saved` ones."""
        now = {name: self._settings[name] for name in self._may_grow}
        return {
            name: value
            for name, value in now.items()
            if isinstance(saved.get(name), int | float) and saved[name] < value
        }


def has_progress(path: Path, also: Sequence[str] = ()) -> bool:
    """Whether a results folder holds one of `also`, or more than training saves at step 0."""
    if not (path / MANIFEST).exists():
        return False
    saved = {file.name for file in (path / CHECKPOINTS).glob("[!.]*")}
    if saved - {"step-0"} or any((path / name).exists() for name in also):
        return True
    runs, metrics, damage = reader.read_tables(path, may_be_lost=True)
    states = {(row.get("status"), row.get("last_step")) for row in runs.to_dict("records")}
    not_begun = {(UNFINISHED, "0"), (FAILED, "0")}
    return bool(damage or states - not_begun or metrics["step"].any())


def _last_line(table: bytes) -> str:
    return table.removesuffix(b"\n").rpartition(b"\n")[2].decode()


def differences(old: Any, new: Any, absent: Any, name: str = "") -> list[str]:
    """How two sets of settings differ, in words. `absent` has the values that `old` lacks."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return [] if old == new else [f"{name} was {_brief(old)}, now {_brief(new)}"]
    found = []
    for key in old | new:
        usual = (absent or {}).get(key)
        found += differences(old.get(key, usual), new.get(key), usual, f"{name} {key}".strip())
    return found


def _brief(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(_brief, value))
    return "unset" if value is None else "set" if isinstance(value, dict) else str(value)


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        if found := next(iter(metadata.distributions(name=name)), None):
            versions[name] = found.version
    return versions
