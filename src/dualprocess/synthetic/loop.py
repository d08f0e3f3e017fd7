"""Training runs into a results folder: stacking, evaluating, saving and resuming."""

import math
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import torch

from ..common.devices import advising_on_memory, resolve_device
from ..common.errors import InputError
from ..common.pacing import Pacer
from ..common.progress import Progress
from ..common.signals import held_signals
from ..results.folder_format import DIVERGED, FAILED, FINISHED, UNFINISHED, Metric
from ..results.notes import read_timings
from ..results.store import Store
from .checkpoint import Record
from .describing import describe
from .duals import DUAL
from .embeddings import embedding_maps
from .engines import Engine, make_engine
from .evaluation import DRAWN, Evaluation
from .layout import Layout
from .memory import ADVICE, stack_size
from .run import Run
from .stack import Stack

# How soon the display moves and a signal is answered. Each run's state must come into the cache
# once a chunk, so a large stack on a CPU takes longer ones.
_SECONDS_PER_CHUNK, _SECONDS_PER_RUN = 1.0, 0.1
_SENTENCES_PER_CHUNK = 2**19
_STAGES = 8
_LIVE_METRICS, _LIVE_ROWS = ("val", "head_in_weights", *DUAL), 12


@dataclass(frozen=True, kw_only=True)
class Plan:
    """How runs are carried out and measured. None of it changes what they learn."""

    device: str
    engine: str
    bfloat16: bool
    evals: int | None
    eval_size: int
    checkpoint_seconds: float
    keep_weights: bool = False
    also_at: tuple[int, ...] = ()
    """Steps at which to evaluate, besides the usual ones."""

    staged: frozenset[str] = frozenset()
    """The names of the runs that keep their weights at each of `stages`."""

    def stages(self, steps: int) -> list[int]:
        """A few of the `stops`, at which a prior is learnt if their weights were kept."""
        stops = self.stops(steps)
        return stops[: -1 : math.ceil(len(stops) / _STAGES)]

    def keeps(self, run: Run, step: int) -> bool:
        """Whether the weights of the evaluation at `step` are saved."""
        if self.keep_weights:
            return True
        return run.name in self.staged and step in self.stages(run.shape.steps)

    def stops(self, steps: int) -> list[int]:
        """The steps at which a run of that length is evaluated."""
        return sorted({*evaluation_steps(steps, self.evals), *self.also_at})


def evaluation_steps(steps: int, count: int | None) -> list[int]:
    """Step 0 and up to `count` more, spaced as squares: densest early, where the peak is.

    Steps are rounded to two digits, so that late ones fall just before round-numbered resets.
    """
    count = min(count or min(max(steps // 300, 4), 80), steps)
    squares = (steps * (index / count) ** 2 for index in range(count))
    spaced = (round(float(f"{step:.2g}")) for step in squares)
    return sorted({min(step, steps) for step in spaced} | {steps})


@dataclass(frozen=True)
class Bench:
    """Where a process puts its work and whom it tells."""

    store: Store
    progress: Progress
    on_save: Callable[[Sequence[Record]], None] = lambda records: None
    timings: str = "timings"
    """The name of this process's note of timings."""


def train_records(
    records: Sequence[Record], plan: Plan, bench: Bench, *, pause: int | None = None
) -> None:
    """Train the records to their end, or to step `pause`, a stack at a time.

    The runs of a stack that raises are tried alone. One that raises alone is marked as failed.
    """
    device, alone = resolve_device(plan.device), set()
    keys = {record: Layout(record.run).key for record in records}
    while pending := [record for record in records if record.left(pause)]:
        first = pending[0]
        chosen = [r for r in pending if (keys[r], r.step) == (keys[first], first.step)]
        size = 1 if first.run in alone else stack_size(Layout(first.run), device, plan.eval_size)
        stacks = math.ceil(len(chosen) / size)
        chosen = chosen[: math.ceil(len(chosen) / stacks)]  # All of about one size.
        try:
            with nullcontext() if len(chosen) > 1 else advising_on_memory(ADVICE):
                _LabLoop(chosen, device, plan, bench).run(pause or first.run.shape.steps)
        except (OSError, InputError):
            raise  # The folder or a size is at fault, so the other runs would fare no better.
        except Exception as error:
            for record in chosen:
                alone.add(record.run)
                record.reload(bench.store)
            if len(chosen) == 1:
                chosen[0].status, chosen[0].error = FAILED, f"{type(error).__name__}: {error}"
                bench.progress.note(f"{chosen[0].run.name} failed:\n{traceback.format_exc()}")
            bench.on_save(chosen)


def map_embeddings(records: Sequence[Record], stack: Stack, store: Store) -> None:
    """Save the maps of the token tables of those runs of the stack that are about to finish."""
    tables = stack.layout.views(stack.weights)["table"]
    for record, task, table in zip(records, stack.tasks, tables, strict=True):
        if record.status == UNFINISHED:
            maps = embedding_maps(task.groups(), table.cpu())
            store.write_arrays(f"embeddings/{record.run.name}", maps)


def describe_runs(
    records: Sequence[Record], stack: Stack, engine: Engine, plan: Plan, store: Store
) -> None:
    """Save some answers of each run of the stack, and its attention, for the report."""
    found = describe(stack, engine, plan.eval_size)
    for record, (note, attention) in zip(records, found, strict=True):
        if record.status != DIVERGED:
            store.write_note(f"examples/{record.run.name}", note)
            store.write_arrays(f"attention/{record.run.name}", attention)


class _LabLoop:
    """One stack, until it ends or pauses, one of its runs diverges, or a signal arrives."""

    def __init__(
        self, records: list[Record], device: torch.device, plan: Plan, bench: Bench
    ) -> None:
        self._records, self._plan, self._bench = records, plan, bench
        self._store, self._progress = bench.store, bench.progress
        self._pacer = Pacer(plan.checkpoint_seconds)
        with self._pacer.timed("start_up"):
            stack = self._stack = Stack([record.run for record in records], device)
            stack.step = records[0].step
            for index, record in enumerate(records):
                if record.step:
                    record.restore(self._store, stack.state[:, index])
                else:
                    record.metrics.clear()
            self._engine, name = make_engine(
                stack, plan.engine, bfloat16=plan.bfloat16, say=self._progress.note_once
            )
            self._evaluation = Evaluation(stack.tasks, plan.eval_size, causal=stack.shape.causal)
        self._earlier = read_timings(self._store.path, bench.timings)
        self._timing = {"engine": name, "device": str(device), "runs": len(records)}
        self._timing["bfloat16"] = getattr(self._engine, "bfloat16", False)
        self._timing["first_step"] = stack.step
        self._chunk = 1

    def run(self, pause: int) -> None:
        stack = self._stack
        stops = sorted({pause, *self._plan.stops(stack.shape.steps)})
        with held_signals() as signals:
            if stack.step == 0:
                self._evaluate()
            while not signals and all(record.left(pause) for record in self._records):
                if self._pacer.due:
                    self._save()
                stop = next(step for step in stops if step > stack.step)
                self._train(min(self._chunk, stop - stack.step))
                if stack.step == stop:
                    self._evaluate()
                if stack.step == stack.shape.steps:
                    self._finish()
            with self._pacer.timed("evaluation"):
                describe_runs(self._records, stack, self._engine, self._plan, self._store)
            self._save()

    def _train(self, count: int) -> None:
        stack, started = self._stack, time.monotonic()
        with self._pacer.timed("training"):
            finite = self._engine.train(stack.work(count)).isfinite().cpu()
        seconds = _SECONDS_PER_CHUNK
        if stack.device.type == "cpu":
            seconds = max(seconds, _SECONDS_PER_RUN * len(stack.runs) / torch.get_num_threads())
        fitting = count * seconds / max(time.monotonic() - started, 1e-6)
        most = _SENTENCES_PER_CHUNK // (len(stack.runs) * stack.shape.batch)
        self._chunk = max(min(int(fitting), most), 1)
        self._progress.advance(count * len(stack.runs))
        for record, steps in zip(self._records, finite, strict=True):
            record.step += count
            if not steps.all():
                self._diverge(record, stack.step + int(steps.byte().argmin()))
        stack.step += count

    def _evaluate(self) -> None:
        stack, shown = self._stack, []
        with self._pacer.timed("evaluation"):
            finite = stack.weights.isfinite().all(1).tolist()
            scores = self._evaluation.of_stack(stack, self._engine)
        sets = [name for name in scores[0] if not name.startswith(("follows_", *DRAWN))]
        live = _LIVE_METRICS if stack.runs[0].task == Run.task else sets[:4]
        for index, (record, metrics) in enumerate(zip(self._records, scores, strict=True)):
            if record.status == UNFINISHED and not finite[index]:
                self._diverge(record, stack.step)
            if record.status == UNFINISHED:
                record.metrics += [Metric(stack.step, None, *item) for item in metrics.items()]
                if self._plan.keeps(record.run, stack.step):
                    record.keep_weights(self._store, stack.weights[index])
                cells = [f"{metrics.get(name, math.nan):.2f}" for name in live]
                shown.append([record.run.name, str(stack.step), *cells])
        if len(shown) > _LIVE_ROWS:
            shown[_LIVE_ROWS:] = [[f"and {len(shown) - _LIVE_ROWS} more"]]
        self._progress.show(["run", "step", *live], shown)

    def _diverge(self, record: Record, step: int) -> None:
        self._progress.advance(record.run.shape.steps - record.step)
        record.status, record.step = DIVERGED, step
        self._progress.note(f"{record.run.name} diverged at step {step} and has stopped.")

    def _finish(self) -> None:
        ended = [record for record in self._records if record.status == UNFINISHED]
        with self._pacer.timed("embedding_maps"):
            map_embeddings(self._records, self._stack, self._store)
        for record in ended:
            record.status = FINISHED

    def _save(self) -> None:
        with self._pacer.saving():
            for index, record in enumerate(self._records):
                record.save(self._store, self._stack.state[:, index])
            self._bench.on_save(self._records)
        timing = self._timing | {"last_step": self._stack.step, "seconds": self._pacer.seconds}
        self._store.write_note(self._bench.timings, [*self._earlier, timing])
