"""What a results folder of an earlier release needs in order to go on under today's rules.

Nothing here rewrites a folder, and no other module knows what an earlier release did.
"""

from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ..common.errors import InputError
from ..common.settings import Settings
from . import reader
from .folder_format import MANIFEST, TOKENS, read_json
from .notes import fits, read_manifest

RULES = 3
"""In every new manifest. It rises when the same settings come to give other results."""

AnySettings = TypeVar("AnySettings", bound=Settings)

_CHANGED_DEFAULTS = {
    (1, "pretrain"): ["reset_std"],
    (1, "adapt"): ["vocab", "lr", "batch", "evals", "eval_size"],
    (2, "finetune"): ["reset_std", "keep_mass", "p"],
    (1, "probe"): ["unseen_std"],
}
"""The settings of a command that had another default, up to and including those rules."""


class StoredTokens(NamedTuple):
    """A text as an earlier release tokenised it. `folder` holds the tokenizer too."""

    folder: Path
    digest: str
    parts: dict[str, tuple[Path, int, int]]
    """For `train` and `dev`: a file of ids, and where in it that part starts and stops."""


def rules_of(manifest: Mapping[str, Any]) -> int:
    """The rules under which a folder was begun. The second were recorded as a setting."""
    rules = manifest.get("rules", manifest["settings"].get("rules"))
    return rules if isinstance(rules, int) else 1


def is_older(manifest: Mapping[str, Any]) -> bool:
    return rules_of(manifest) < RULES


def notice(path: Path) -> str:
    """What a command says when it adds to an older folder."""
    return (
        f"an earlier release began {path}. It goes on under today's rules, so it may end on other "
        "numbers than it would have. To follow one set of rules throughout, choose a new --out."
    )


def not_compared(manifest: Mapping[str, Any]) -> set[str]:
    """The recorded settings that a command need not repeat in order to resume the folder."""
    settings, names = manifest["settings"], {"rules"}
    if is_older(manifest) and settings.get("command") == "adapt":
        names.add("tokenizer_digest")  # Words are now added otherwise. The stored tokens serve.
    if rules_of(manifest) > 1:
        return names
    # These two were recorded even where they had no use.
    if settings.get("command") == "pretrain" and not settings.get("every"):
        names.add("reset_std")
    if settings.get("command") == "adapt" and _has_given_tokens(settings):
        names.add("vocab")
    if settings.get("command") == "adapt":  # These are now chosen by other rules.
        names |= {"treebank_digest", "undertrained_ids"}
    has_events = settings.get("group") or settings.get("order")
    if has_events and "ties" not in settings:  # They are now read in another order.
        names.add("text_digest")
    return names


def with_old_defaults(settings: AnySettings, out: Path) -> AnySettings:
    """`settings`, with the folder's own values for those whose default has changed since.

    So the command that began the folder still resumes it.
    """
    if not (out / MANIFEST).is_file():
        return settings
    manifest = read_manifest(out)
    recorded = manifest["settings"]
    command = recorded.get("command", manifest["kind"])
    changed = {
        name
        for (rules, of_command), names in _CHANGED_DEFAULTS.items()
        if of_command == command and rules_of(manifest) <= rules
        for name in names
    }
    usable = (changed & recorded.keys()) - not_compared(manifest)
    values = {
        field.name: recorded[field.name]
        for field in fields(settings)
        if field.name in usable and getattr(settings, field.name) == field.default
    }
    return replace(settings, **values)


def stored_tokens(out: Path, model: str | None = None) -> StoredTokens | None:
    """The tokens on which an older folder's runs have trained, or those that adapt `model`.

    Today's rules might learn another tokenizer, which a checkpoint would not fit, or hold out
    other text. So such runs keep their tokens. None for any other folder, or if they are gone.
    """
    if not (out / MANIFEST).is_file() or not is_older(read_manifest(out)):
        return None
    rows = reader.read_tables(out, may_be_lost=True).runs.to_dict("records")
    begun = [row for row in rows if row.get("last_step") != "0"]
    by_digest = {
        row.get("tokens_digest"): row for row in begun if model in (None, row.get("model"))
    }
    for file in sorted((out / TOKENS).glob("*/about.json")):
        about = _about(file)
        if row := about and by_digest.get(about["digest"]):
            folder, sizes = file.parent, about["tokens"]
            parts = {part: (folder / f"{part}.bin", 0, size) for part, size in sizes.items()}
            if "dev" not in parts:  # The first release held out the end of the training file.
                ids, cut = folder / "train.bin", int(float(row["tokens"]))
                parts = {"train": (ids, 0, cut), "dev": (ids, cut, sizes["train"])}
            return StoredTokens(folder, about["digest"], parts)
    return None


def holds_whole_tables(out: Path) -> bool:
    """Whether the checkpoints of `adapt` hold whole tables, even where only some rows are new."""
    return bool(_of_first_release(out))


def restarted_ids(out: Path, model: str) -> list[int]:
    """The undertrained tokens of `model` that the first release chose, if it began `out`."""
    settings = _of_first_release(out)
    models, ids = settings.get("models", []), settings.get("undertrained_ids", [])
    return dict(zip(models, ids, strict=False)).get(model, [])


def _of_first_release(out: Path) -> dict[str, Any]:
    """The folder's settings if the first release began it; else empty."""
    if not (out / MANIFEST).is_file():
        return {}
    manifest = read_manifest(out)
    return manifest["settings"] if rules_of(manifest) == 1 else {}


def _has_given_tokens(settings: Mapping[str, Any]) -> bool:
    return any(settings.get(name) for name in ("tokenizer", "add_tokens", "undertrained"))


def _about(file: Path) -> dict[str, Any]:
    """The description of a folder of tokens; empty if it is damaged."""
    try:
        about = read_json(file)
    except InputError:
        return {}
    return about if fits(about, {"tokens": {"train": int}, "digest": str}) else {}
