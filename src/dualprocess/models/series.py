"""From what the user names to a list of checkpoints."""

import glob
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from ..common.errors import InputError

_FIELD = re.compile(r"\{([^{}]*)\}")
ADAPTER = "adapter_config.json"
_FIELDS = ("seed", "step", "thousands")
_MULTIBERTS = "google/multiberts-seed_{seed}-step_{thousands}k"
# The paper's steps, and for Pythia a log-spaced choice among its 154 revisions.
_MULTIBERTS_STEPS = (
    *range(0, 200_000, 20_000),
    *range(200_000, 1_000_000, 100_000),
    *range(1_000_000, 2_000_001, 200_000),
)
_PYTHIA_STEPS = (0, *(2**n for n in range(10)), *(1_000 * 2**n for n in range(8)), 143_000)


@dataclass(frozen=True)
class Checkpoint:
    """One set of weights. Those of a series share `model` and differ in `seed` or `step`."""

    model: str
    source: str
    """A folder, or a hub name with an optional `@revision`."""
    local: bool
    seed: int | None = None
    step: int | None = None

    @property
    def in_series(self) -> bool:
        return self.seed is not None or self.step is not None


def find_checkpoints(
    models: Sequence[str], seeds: Sequence[int] = (), steps: Sequence[int] = ()
) -> list[Checkpoint]:
    """Every checkpoint that `models` name; of a series, only the `seeds` and `steps` if given."""
    found = [checkpoint for model in models for checkpoint in _expand(model, seeds, steps)]
    for field, chosen in (("seed", seeds), ("step", steps)):
        if chosen and all(getattr(checkpoint, field) is None for checkpoint in found):
            raise InputError(f"model_{field}s is set, but no model is a series by {field}")
    owners: dict[str, str] = {}
    for checkpoint in found:
        owner = owners.setdefault(checkpoint.source, checkpoint.model)
        if owner != checkpoint.model:
            raise InputError(f"{owner} and {checkpoint.model} both name {checkpoint.source}")
    return found


def passed_over(checkpoints: Sequence[Checkpoint]) -> list[Path]:
    """Models inside the named folders that are not among `checkpoints`."""
    named = dict.fromkeys(Path(one.model).expanduser() for one in checkpoints if one.local)
    taken = {Path(one.source) for one in checkpoints}
    return [folder for path in named for folder in _models_below(path) if folder not in taken]


def adapter_refusal(source: str) -> InputError:
    return InputError(
        f"{source} holds an adapter, such as LoRA's, and not a whole model. Merge it, with any "
        f"embeddings that it saved: peft.AutoPeftModelForCausalLM.from_pretrained({source!r})"
        ".merge_and_unload().save_pretrained(FOLDER); then save its tokenizer there too"
    )


def _expand(model: str, seeds: Sequence[int], steps: Sequence[int]) -> list[Checkpoint]:
    path = Path(model).expanduser()
    if path.is_dir():
        return _folder(model, path, seeds, steps)
    if path.exists():
        raise InputError(f"{model} is a file; name the folder that holds the model's config.json")
    if model == "multiberts":
        return _hub_series(model, _MULTIBERTS, seeds or (0, 1, 2), steps or _MULTIBERTS_STEPS)
    if model.startswith("pythia:"):
        pattern = f"EleutherAI/{model.replace(':', '-', 1)}@step{{step}}"
        return _hub_series(model, pattern, (), steps or _PYTHIA_STEPS)
    fields = _FIELD.findall(model)
    if unknown := [field for field in fields if field not in _FIELDS]:
        raise InputError(
            f"{model} has the field {{{unknown[0]}}}; use {{seed}}, {{step}} or {{thousands}}"
        )
    if fields and (matches := list(_local_matches(model, str(path)))):
        return _chosen(model, matches, seeds, steps)
    if model.startswith((".", "/", "~")) or "\\" in model or model.partition("@")[0].count("/") > 1:
        raise InputError(f"no folder matches {model}")
    return _hub_series(model, model, seeds, steps) if fields else [Checkpoint(model, model, False)]


def _hub_series(
    model: str, pattern: str, seeds: Sequence[int], steps: Sequence[int]
) -> list[Checkpoint]:
    fields = set(_FIELD.findall(pattern))
    by_seed, by_step = "seed" in fields, bool(fields - {"seed"})
    for flag, missing in (("seeds", by_seed and not seeds), ("steps", by_step and not steps)):
        if missing:
            raise InputError(f"no folder matches {model}; a series on the hub needs --model-{flag}")
    if "thousands" in fields and (odd := [step for step in steps if step % 1_000]):
        raise InputError(f"{model} counts steps in thousands, so it has no step {odd[0]}")
    found = []
    for seed in sorted(seeds) if by_seed else [None]:
        for step in sorted(steps) if by_step else [None]:
            source = pattern.format(seed=seed, step=step, thousands=(step or 0) // 1_000)
            found.append(Checkpoint(model, source, False, seed, step))
    return found


def _local_matches(model: str, pattern: str) -> Iterable[Checkpoint]:
    parts = _FIELD.split(pattern)
    texts, fields = parts[::2], parts[1::2]
    numbers = re.compile("([0-9]+)".join(map(re.escape, texts)))
    for name in glob.glob("*".join(map(glob.escape, texts))):  # noqa: PTH207 (may be absolute)
        if (match := numbers.fullmatch(name)) and Path(name).is_dir():
            values = dict(zip(fields, map(int, match.groups()), strict=True))
            step = values["thousands"] * 1_000 if "thousands" in values else values.get("step")
            yield Checkpoint(model, name, True, values.get("seed"), step)


def _folder(model: str, path: Path, seeds: Sequence[int], steps: Sequence[int]) -> list[Checkpoint]:
    """A model; else checkpoints whose names end in their step; else the one model in `model/`."""
    if (path / "config.json").is_file():
        return [Checkpoint(model, str(path), True)]
    found = []
    for folder in _models_below(path):
        seed = re.search(r"seed[-_]?([0-9]+)", folder.name)
        number = re.search(r"([0-9]+)(k?)$", folder.name)
        if number:
            step = int(number[1]) * (1_000 if number[2] else 1)
            only_seed = seed and seed.end() == len(folder.name)
            place = (int(seed[1]) if seed else None, None if only_seed else step)
            found.append(Checkpoint(model, str(folder), True, *place))
    if found:
        return _chosen(model, found, seeds, steps)
    if (path / "model" / "config.json").is_file():
        return [Checkpoint(model, str(path / "model"), True)]
    if adapter := next(chain(path.glob(ADAPTER), path.glob(f"*/{ADAPTER}")), None):
        raise adapter_refusal(str(adapter.parent))
    raise InputError(
        f"{model} holds no config.json, and no checkpoints whose names end in a step; name another "
        "layout with a pattern, such as 'run/seed{seed}/step{step}'"
    )


def _models_below(path: Path) -> list[Path]:
    configs = sorted([*path.glob("*/config.json"), *path.glob("checkpoints/*/config.json")])
    # Hidden and `tmp-` folders are still being written.
    return [file.parent for file in configs if not file.parent.name.startswith((".", "tmp-"))]


def _chosen(
    model: str, found: Sequence[Checkpoint], seeds: Sequence[int], steps: Sequence[int]
) -> list[Checkpoint]:
    places: dict[tuple[int, int], Checkpoint] = {}
    for one in found:
        if (seeds and one.seed not in (None, *seeds)) or (steps and one.step not in (None, *steps)):
            continue
        other = places.setdefault((one.seed or 0, one.step or 0), one)
        if other != one:
            raise InputError(
                f"{other.source} and {one.source} have the same step; name one series with a "
                "pattern, such as 'run/checkpoint-{step}'"
            )
    if not places:
        raise InputError(f"{model} has none of the chosen seeds and steps")
    return [places[place] for place in sorted(places)]
