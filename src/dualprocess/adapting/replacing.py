"""Putting another vocabulary into a Hugging Face model, in place."""

import re
from collections.abc import Callable, Collection, Iterable
from functools import cache
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from transformers import GenerationConfig, PreTrainedModel

from ..common import draws
from ..common.errors import InputError
from ..common.settings import convert
from ..forgetting.tables.lookup import name_of
from ..forgetting.tables.scale import initial_std
from ..forgetting.tables.shards import is_sharded
from ..training.data.vocabulary import frame_of
from ..training.model_config import fitted_config, position_tables, resized_config
from .calibrating import calibrate
from .mixes import MOST_TOKENS, Mix, Use, mixer
from .settings import DEFAULT_RULE, Rule
from .spellings import Vocabulary

_ROWS_AT_A_TIME = 4_096
_STATED = re.compile(r"num_embeddings|out_features|padding_idx|vocab_size\w*|\w+_token_id")


class Change(NamedTuple):
    """From one vocabulary to another."""

    old: Vocabulary
    new: Vocabulary
    rows: int
    """Of the old table, which may be longer or shorter than its vocabulary."""
    again: Collection[int] = ()
    """Ids of a vocabulary that stays, whose rows start again."""

    @property
    def is_partial(self) -> bool:
        """Whether all other tokens keep their ids and their rows."""
        return bool(self.fresh) and self.new.ids.items() >= self.old.ids.items()

    @property
    def fresh(self) -> list[int]:
        """In a partial change, the ids that get new rows."""
        return sorted({*self.again, *range(min(self.old.size, self.rows), self.new.size)})

    def config(self, config: Any) -> Any:
        if self.is_partial:
            return resized_config(config, max(self.rows, self.new.size))
        return fitted_config(config, self.new.tokenizer, self.new.size)


def replace_vocabulary(
    model: nn.Module,
    old_tokenizer: Any,
    new_tokenizer: Any,
    *,
    rows: Rule | None = None,
    text: Iterable[str] | None = None,
    seed: int = 0,
) -> list[nn.Parameter]:
    """Give `model` a row for each token of `new_tokenizer`, and return its new token tables.

        tables = replace_vocabulary(model, old, new, text=documents)
        model.requires_grad_(False)
        optimizer = torch.optim.AdamW([table.requires_grad_() for table in tables])

    Everything with a row per token is replaced, ties are kept, and the config gets the new special
    ids. If `new_tokenizer` only adds tokens, the old rows stay as they are under every rule.

    Args:
        model: A Hugging Face model, before it is sharded, wrapped or given to an optimizer.
        old_tokenizer: The one that it was trained with.
        new_tokenizer: The one that it is to read.
        rows: How the new rows start, as `adapt --rows` says. By default as there if `text` is
            given, and else `"pieces"`.
        text: Documents in the new language, for `"focus"` and `"blend"`. Only the first 2 million
            tokens are read.
        seed: Decides the rows that start at random.
    """
    rule = convert("rows", rows or ("pieces" if text is None else DEFAULT_RULE), Rule)
    if not isinstance(model, PreTrainedModel) or any(map(is_sharded, model.parameters())):
        raise InputError("model must be a Hugging Face model that is not wrapped or sharded")
    if isinstance(text, str) or (text is None and rule in ("focus", "blend")):
        raise InputError(f"rows={rule!r} needs text: a list of documents in the new language")
    if old_tokenizer is new_tokenizer:
        raise InputError("the two tokenizers are one object; add tokens to a copy of the old one")
    size = model.config.get_text_config().vocab_size
    change = Change(Vocabulary(old_tokenizer), Vocabulary(new_tokenizer), size)

    def sample() -> np.ndarray:
        end = frame_of(new_tokenizer, causal=True).separator
        ids = chain.from_iterable(change.new.encode([one])[0] + end for one in text or ())
        return np.fromiter(islice(ids, MOST_TOKENS), int)

    return apply(change, model, rule, sample, convert("seed", seed, int, least=0))


def apply(
    change: Change, model: Any, rule: Rule, sample: Callable[[], np.ndarray], seed: int
) -> list[nn.Parameter]:
    """`sample` gives some of the new text, as ids of the new vocabulary."""
    sample = cache(sample)
    tables = _replace(change, model, rule, sample, seed)
    if rule == "blend":
        only = change.fresh if change.is_partial else None
        calibrate(model, tables, change.new.tokenizer, sample(), only)
    return tables


def _replace(
    change: Change, model: Any, rule: Rule, sample: Callable[[], np.ndarray], seed: int
) -> list[nn.Parameter]:
    config, kept = change.config(model.config), _kept(change, rule)
    shape = config.get_text_config().vocab_size, change.rows
    weights = mixer(
        rule, change.old, change.new, kept=kept, shape=shape, sample=sample, avoid=change.again
    )
    # Among trained rows, a random one must look like them: their logits may all be near -100.
    is_alone = rule == "random" and not change.is_partial
    std = drawn_std(model) if is_alone else None
    read = {module.weight for module in model.modules() if isinstance(module, nn.Embedding)}
    is_tied = getattr(model.get_output_embeddings(), "weight", None) in read
    tables = {}
    for part, (table, axis) in enumerate(token_tables(model).items()):
        use: Use = "tied" if is_tied else "input" if table in read else "output"
        own = weights(use) if table in read or not is_alone else Mix(shape, dtype=np.float32)
        key = draws.stream_key(seed, f"adapt/{part}")
        # A trained body's states are so large that the luckiest output row would take the softmax.
        noise = None if table.ndim == 1 or use == "output" else key
        values = _mixed(table.detach().movedim(axis, 0), own, std, noise).movedim(0, axis)
        values = values.to(table).contiguous()
        is_learned = isinstance(table, nn.Parameter)
        tables[table] = nn.Parameter(values, table.requires_grad) if is_learned else values
    _install(model, tables, config)
    if not change.is_partial:
        getattr(model.config, "dualprocess", {}).pop("keep", None)  # Ids of the old vocabulary.
        if model.can_generate():
            model.generation_config = GenerationConfig.from_model_config(model.config)
    return [table for table in tables.values() if isinstance(table, nn.Parameter)]


def drawn_std(model: Any) -> float:
    """The scale at which training last drew rows."""
    recorded = getattr(model.config, "dualprocess", {}).get("std")
    return recorded or initial_std(model, name_of(model, model.get_input_embeddings().weight))


def token_tables(model: Any) -> dict[Tensor, int]:
    """Each tensor whose shape follows the size of the vocabulary, with the axis that does."""
    rows = len(model.get_input_embeddings().weight)
    larger, found = _tensors(_rebuilt(model, resized_config(model.config, rows + 1))), {}
    for name, tensor in _tensors(model).items():
        sizes = larger.get(name, tensor).shape
        if axes := [axis for axis, size in enumerate(sizes) if size != tensor.shape[axis]]:
            if axes[1:] or sizes[axes[0]] != rows + 1 or not tensor.is_floating_point():
                raise InputError(f"{name} depends on the vocabulary, but has no row per token")
            found[tensor] = axes[0]
    return found


def _kept(change: Change, rule: Rule) -> dict[int, int]:
    """The new ids that copy an old row. The body relies on the special tokens' in any case."""
    if change.is_partial:
        return {at: at for at in set(range(change.rows)).difference(change.fresh)}
    shared = {at: old for at, old in change.new.shared(change.old).items() if old < change.rows}
    return {at: shared[at] for at in shared if rule != "random" or at in change.new.special}


def _mixed(table: Tensor, weights: Mix, std: float | None, key: Tensor | None) -> Tensor:
    """Rows without weights are drawn around zero at `std`, or else as the old rows are spread.

    Without a `key` they are the centre of that draw.
    """
    old = table.reshape(len(table), -1).float().cpu()
    if missing := weights.shape[1] - len(old):  # A shorter table reads row 0 for the other ids.
        old = torch.cat([old, old[:1].expand(missing, -1)])
    new = torch.from_numpy(weights.astype(np.float32) @ old.numpy())
    spread, centre = (std, 0) if std else torch.std_mean(old, 0)
    for ids in torch.from_numpy(np.flatnonzero(weights.sum(1) == 0)).split(_ROWS_AT_A_TIME):
        noise = 0 if key is None else draws.normal(key, 0, ids, old.shape[1])
        new[ids] = centre + spread * noise
    return new.view(-1, *table.shape[1:])


def _install(model: Any, tables: dict[Tensor, Tensor], config: Any) -> None:
    """Sizes and padding ids become those that the model would be built with from `config`."""
    paddings = [(table, table.padding_idx) for table in position_tables(model)]
    modules = dict(_rebuilt(model, config).named_modules())
    for name, module in model.named_modules():
        for key, tensor in _tensors(module, recurse=False).items():
            if tensor in tables:
                setattr(module, key, tables[tensor])
        for key, value in vars(modules.get(name, module)).items():
            if _STATED.fullmatch(key):
                setattr(module, key, value)
    for table, before in paddings:  # Each position keeps its row, though they count from the pad.
        table.weight.data = table.weight.data.roll((table.padding_idx or 0) - (before or 0), 0)
    for own, other in (
        (model.config, config),
        (model.config.get_text_config(), config.get_text_config()),
    ):
        for key, value in vars(other).items():
            if _STATED.fullmatch(key):
                setattr(own, key, value)


def _rebuilt(model: Any, config: Any) -> Any:
    with torch.device("meta"):
        return type(model)(config)


def _tensors(module: nn.Module, *, recurse: bool = True) -> dict[str, Tensor]:
    options: dict[str, Any] = {"recurse": recurse, "remove_duplicate": False}
    return dict(chain(module.named_parameters(**options), module.named_buffers(**options)))
