"""Going on in a folder where an earlier version began to train.

Training follows today's rules. But a checkpoint means nothing under another tokenizer, and must not
meet its held-out text, so the run keeps the tokens that it had and the place where they were cut.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from transformers import PreTrainedTokenizerBase

from ..corpora.corpus import Corpus
from ..corpora.documents import Document
from ..models.loading import load_tokenizer
from ..results.folder_format import CHECKPOINTS, MANIFEST, MODEL, TOKENIZER_FILES, is_whole
from ..results.notes import read_manifest
from ..results.reader import read_tables
from ..results.writer import has_progress
from .data.token_store import Texts, TokenStore, stored_tokens
from .settings import LanguageSettings

RULES = 2
"""In the manifest. It rises when the same settings come to give other results."""
_FIRST_RULES = 1  # Version 0.1 did not record it.
# What follows from the inputs by rules that may have changed. The tokens' digest checks them.
_DERIVED = ("tokenizer_digest", "treebank_digest", "undertrained_ids")
S = TypeVar("S", bound=LanguageSettings)


class EarlierFolder:
    """What such a folder has settled. For any other, each method leaves things as they are."""

    def __init__(self, out: Path) -> None:
        self._out, self._rules = out, RULES
        self.settings: dict[str, Any] = {}
        """Those of its manifest. Empty unless an earlier version began it."""
        if (out / MANIFEST).is_file():
            saved = read_manifest(out)["settings"]
            rules = saved.get("rules", _FIRST_RULES)
            if rules in range(_FIRST_RULES, RULES) and has_progress(out, [MODEL]):
                self.settings, self._rules = saved, rules

    @property
    def trains_whole_tables(self) -> bool:
        """Whether a checkpoint of `adapt` holds tables, even where only some rows are new."""
        return self._rules == _FIRST_RULES

    def completed(self, settings: S) -> S:
        """`settings`, with the values of version 0.1 for those that today's defaults leave open."""
        if self._rules != _FIRST_RULES:
            return settings
        names = ["reset_std"] if self.settings.get("every") else []
        if self.settings.get("command") == "adapt":
            names += ["lr", "batch", "evals", "eval_size"]
            others = ("tokenizer", "add_tokens", "undertrained", "extend")
            names += [] if any(getattr(settings, name, None) for name in others) else ["vocab"]
        left_open = [name for name in names if getattr(settings, name, "") is None]
        return replace(settings, **{name: self.settings.get(name) for name in left_open})

    def manifest(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Today's `settings`, in the form in which they can be compared with the folder's."""
        if not self.settings:
            return settings
        names = list(_DERIVED)
        if self._rules == _FIRST_RULES:  # It recorded defaults that had no use.
            names += [] if settings.get("every") else ["reset_std"]
            names += [] if settings.get("vocab") else ["vocab"]
            names += ["text_digest"] if settings.get("group") or settings.get("order") else []
        saved = {name: self.settings[name] for name in names if name in self.settings}
        return settings | saved | {"rules": self.settings.get("rules")}

    def restarted_ids(self, model: str) -> list[int]:
        """The undertrained tokens of `model` whose rows `adapt` has been training."""
        models, ids = self.settings.get("models", []), self.settings.get("undertrained_ids", [])
        return dict(zip(models, ids, strict=False)).get(model, [])

    def texts(self, settings: LanguageSettings) -> Texts:
        """The text from which the folder's tokens are made, should they have been deleted."""
        return (_UncutTexts if self._rules == _FIRST_RULES else Texts)(settings, self._out)

    def tokens(self, model: str | None) -> TokenStore | None:
        """The tokens that the runs of `model` have trained on, if the folder still has them."""
        rows = (row for row in self._rows() if model in (None, row.get("model")))
        return stored_tokens(self._out, {row.get("tokens_digest") for row in rows})

    def tokenizer(self) -> PreTrainedTokenizerBase | None:
        """The one that `pretrain` saved with the model of step 0."""
        first = self._out / CHECKPOINTS / "step-0"
        if self.settings and is_whole(first, TOKENIZER_FILES):
            return load_tokenizer(str(first))
        return None

    def cut(self, tokens: TokenStore) -> TokenStore:
        """Version 0.1 stored one stream, and recorded how much of it was for training."""
        if "dev" in tokens.parts:
            return tokens
        whole = tokens.parts["train"]
        trained = {row.get("tokens_digest"): row.get("tokens") for row in self._rows()}
        end = int(trained.get(tokens.digest) or 0.9 * len(whole))  # Or no run has begun on them.
        parts = {"train": replace(whole, stop=end), "dev": replace(whole, start=end)}
        return replace(tokens, parts=parts)

    def _rows(self) -> list[dict[Any, Any]]:
        if not self.settings:
            return []
        return read_tables(self._out, may_be_lost=True).runs.to_dict("records")


class _UncutTexts(Texts):
    """All of `--text` is the part `train`, for `EarlierFolder.cut` to cut once it is tokens."""

    def __init__(self, settings: LanguageSettings, out: Path) -> None:
        super().__init__(settings, out)
        self.parts, self.window, self.split_key = self.given_parts, 0, []

    def documents(self, part: str, *, window: int = 0) -> Iterator[Document]:
        return (Corpus if part == "train" else Texts).documents(self, part)
