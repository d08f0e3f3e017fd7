"""Putting another vocabulary into a Hugging Face model, in place."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import chain, islice
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PretrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

from ..common import draws
from ..common.errors import InputError
from ..common.settings import convert
from ..forgetting.prior import TokenPrior, token_targets, write_draws
from ..forgetting.tables.lookup import name_of
from ..forgetting.tables.scale import initial_std
from ..forgetting.tables.shards import is_sharded
from ..models.framing import frame_of
from ..training.model_config import fitted_config, position_tables, resized_config
from .calibrating import calibrate
from .mixes import MOST_TOKENS, Mix, Use, mixer
from .settings import DEFAULT_RULE, Rule
from .spellings import Vocabulary

_ROWS_AT_A_TIME = 4_096
_STATED = re.compile(r"num_embeddings|out_features|padding_idx|vocab_size\w*|\w+_token_id")
# Settings for generation that hold ids, which mean nothing in another vocabulary.
_OTHER_IDS = (
    "bad_words_ids",
    "begin_suppress_tokens",
    "forced_bos_token_id",
    "forced_eos_token_id",
    "sequence_bias",
    "suppress_tokens",
)


class Change(NamedTuple):
    """The change of a model from one vocabulary to another."""

    old: Vocabulary
    new: Vocabulary
    rows: int
    """The number in the old table, which may be longer or shorter than its vocabulary."""
    again: Sequence[int] = ()
    """Ids of a vocabulary that stays, whose rows start again."""
    extends: bool = False
    """Whether the old rows are to stay, even if no token is new."""

    @property
    def is_partial(self) -> bool:
        """Whether all other tokens keep their ids and their rows."""
        return (self.extends or bool(self.fresh)) and self.new.ids.items() >= self.old.ids.items()

    @property
    def fresh(self) -> list[int]:
        """In a partial change, the ids that get new rows."""
        return sorted({*self.again, *range(min(self.old.size, self.rows), self.new.size)})

    @property
    def spellings(self) -> dict[int, bytes]:
        """The new vocabulary's. Among trained rows, a new special token is spelled out too."""
        special = self.new.special.intersection(self.fresh) if self.is_partial else set()
        name = self.new.tokenizer.convert_ids_to_tokens
        return self.new.spellings | {at: str(name(at)).encode() for at in special}

    def pieces(self, tokens: Sequence[int]) -> dict[int, list[int]]:
        """For each of these new tokens, the old ones that spell it and keep their rows."""
        avoid = {*self.again, *range(self.rows, self.old.size)}
        found = self.old.pieces([self.new.spellings.get(at, b"") for at in tokens], avoid)
        return dict(zip(tokens, found, strict=True))

    def config(self, config: PretrainedConfig) -> PretrainedConfig:
        if self.is_partial:
            return resized_config(config, max(self.rows, self.new.size))
        return fitted_config(config, self.new.tokenizer, self.new.size)


def replace_vocabulary(
    model: nn.Module,
    old_tokenizer: PreTrainedTokenizerBase,
    new_tokenizer: PreTrainedTokenizerBase,
    *,
    rows: Rule | None = None,
    text: Iterable[str] | None = None,
    seed: int = 0,
) -> list[nn.Parameter]:
    """Give `model` a row for each token of `new_tokenizer`, and return its new token tables.

        tables = replace_vocabulary(model, old, new, text=documents)
        model.requires_grad_(False)
        optimizer = torch.optim.AdamW([table.requires_grad_() for table in tables])

    Everything with a row per token is replaced, ties are kept, and both configs get the new
    special ids. If `new_tokenizer` only adds tokens, the old rows stay under every rule.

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
    change: Change, model: PreTrainedModel, rule: Rule, sample: Callable[[], np.ndarray], seed: int
) -> list[nn.Parameter]:
    """Carry out `change` in `model`, and return its new token tables.

    `sample` gives some of the new text, as ids of the new vocabulary.
    """
    sample = cache(sample)
    prior = TokenPrior.fit(model, change.old.tokenizer) if rule == "prior" else None
    tables = _replace(change, model, "shared" if prior else rule, sample, seed)
    if prior:
        drawn = sorted(set(range(change.new.size)) - _kept(change, rule).keys())
        write_draws(
            prior, token_targets(model), torch.tensor(drawn, dtype=torch.long), seed, "added", 0
        )
    if rule == "blend":
        only = change.fresh if change.is_partial else None
        calibrate(model, tables, change.new.tokenizer, sample(), only)
    return tables


def _replace(
    change: Change, model: PreTrainedModel, rule: Rule, sample: Callable[[], np.ndarray], seed: int
) -> list[nn.Parameter]:
    config, kept = change.config(model.config), _kept(change, rule)
    shape = config.get_text_config().vocab_size, change.rows
    weights = mixer(
        rule,
        change.old,
        change.spellings,
        kept=kept,
        shape=shape,
        sample=sample,
        avoid=change.again,
    )
    # Among trained rows, a random one must look like them: their logits may all be near -100.
    is_alone = rule == "random" and not change.is_partial
    std = drawn_std(model) if is_alone else None
    read = {module.weight for module in model.modules() if isinstance(module, nn.Embedding)}
    is_tied = getattr(model.get_output_embeddings(), "weight", None) in read
    tables = {}
    for part, (table, axis) in enumerate(token_tables(model).items()):
        use: Use = "tied" if is_tied else "input" if table in read else "output"
        mix = weights(use) if table in read or not is_alone else Mix(shape, dtype=np.float32)
        key = draws.stream_key(seed, f"adapt/{part}")
        # A trained body's states are so large that the luckiest output row would take the softmax.
        noise = None if table.ndim == 1 or use == "output" else key
        values = _mixed(table.detach().movedim(axis, 0), mix, std, noise).movedim(0, axis)
        values = values.to(table).contiguous()
        is_learned = isinstance(table, nn.Parameter)
        tables[table] = nn.Parameter(values, table.requires_grad) if is_learned else values
    ends = getattr(model.config.get_text_config(), "eos_token_id", None)
    _install(model, tables, config)
    _move_special_ids(change, model, ends)
    if not change.is_partial:
        getattr(model.config, "dualprocess", {}).pop("keep", None)  # Ids of the old vocabulary.
    return [table for table in tables.values() if isinstance(table, nn.Parameter)]


def stop_ids(ids: int | list[int] | None) -> list[int]:
    """A config's `eos_token_id`, which may be one id, several or none."""
    return [ids] if isinstance(ids, int) else list(ids or ())


def _move_special_ids(change: Change, model: PreTrainedModel, ends: int | list[int] | None) -> None:
    """Generation stops at every old end token and at a new one, and samples as it did.

    `ends` is what the model's config had.
    """
    old, new = change.old.tokenizer, change.new.tokenizer
    moved = {source: at for at, source in change.new.shared(change.old).items()}
    if new.eos_token_id is not None:  # The old one may have had other roles too.
        moved[old.eos_token_id] = new.eos_token_id
    moved |= {
        at: change.new.ids[name] for name, at in change.old.ids.items() if name in change.new.ids
    }
    roles = {name: getattr(new, name) for name in ("bos_token_id", "pad_token_id", "eos_token_id")}
    if change.is_partial:  # The configs may have their reasons to differ from the tokenizer.
        roles = {name: at for name, at in roles.items() if at != getattr(old, name)}
    first = stop_ids(roles.pop("eos_token_id", None))

    def with_first(ids: int | list[int] | None) -> int | list[int] | None:
        found = list(dict.fromkeys(first + [moved[at] for at in stop_ids(ids) if at in moved]))
        return found if len(found) > 1 else next(iter(found), None)

    if first:
        stated = with_first(ends) if isinstance(ends, list) else first[0]
        model.config.get_text_config().eos_token_id = stated
    if not model.can_generate():
        return
    generation = model.generation_config
    if first or not change.is_partial:
        generation.eos_token_id = with_first(generation.eos_token_id or ends)
    for name, at in roles.items():
        setattr(generation, name, at)
    for name in () if change.is_partial else _OTHER_IDS:
        setattr(generation, name, None)


def input_table(model: PreTrainedModel) -> Tensor:
    return cast(Tensor, model.get_input_embeddings().weight)


def drawn_std(model: PreTrainedModel) -> float:
    """The scale at which training last drew rows."""
    recorded = getattr(model.config, "dualprocess", {}).get("std")
    return recorded or initial_std(model, name_of(model, input_table(model)))


def token_tables(model: PreTrainedModel) -> dict[Tensor, int]:
    """Each tensor whose shape follows the size of the vocabulary, with the axis that does."""
    rows = len(input_table(model))
    larger, found = _tensors(_rebuilt(model, resized_config(model.config, rows + 1))), {}
    for name, tensor in _tensors(model).items():
        sizes = larger.get(name, tensor).shape
        if axes := [axis for axis, size in enumerate(sizes) if size != tensor.shape[axis]]:
            if len(axes) > 1 or sizes[axes[0]] != rows + 1 or not tensor.is_floating_point():
                raise InputError(f"{name} depends on the vocabulary, but has no row per token")
            found[tensor] = axes[0]
    return found


def _kept(change: Change, rule: Rule) -> dict[int, int]:
    """The new ids that copy an old row. The body relies on the special tokens' in any case."""
    if change.is_partial:
        kept = {at: at for at in set(range(change.rows)).difference(change.fresh)}
        roles = change.new.shared(change.old)
        # A new end token starts as the old one, which the model already says where a text ends.
        special = change.new.special.intersection(change.fresh)
        return kept | {at: roles[at] for at in special if roles.get(at) in kept}
    shared = {at: old for at, old in change.new.shared(change.old).items() if old < change.rows}
    return {at: shared[at] for at in shared if rule != "random" or at in change.new.special}


def _mixed(table: Tensor, weights: Mix, std: float | None, key: Tensor | None) -> Tensor:
    """The new table: each row is the mean of the old ones, by `weights`.

    Rows without weights are drawn around zero at `std`, or else as the old rows are spread.
    Without a `key` they are the centre of that draw.
    """
    old = table.reshape(len(table), -1).float().cpu()
    if missing := weights.shape[1] - len(old):  # A shorter table reads row 0 for the other ids.
        old = torch.cat([old, old[:1].expand(missing, -1)])
    new = torch.from_numpy(weights.astype(np.float32) @ old.numpy())
    if len(drawn := np.flatnonzero(weights.sum(1) == 0)):
        spread, centre = (std, 0) if std else torch.std_mean(old, 0)
        for ids in torch.from_numpy(drawn).split(_ROWS_AT_A_TIME):
            noise = 0 if key is None else draws.normal(key, 0, ids, old.shape[1])
            new[ids] = centre + spread * noise
    return new.view(-1, *table.shape[1:])


def _install(
    model: PreTrainedModel, tables: dict[Tensor, Tensor], config: PretrainedConfig
) -> None:
    """Put in the new `tables`, and the sizes and padding ids that `config` would build."""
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
    for holder, other in (
        (model.config, config),
        (model.config.get_text_config(), config.get_text_config()),
    ):
        for key, value in vars(other).items():
            if _STATED.fullmatch(key):
                setattr(holder, key, value)


def _rebuilt(model: PreTrainedModel, config: PretrainedConfig) -> PreTrainedModel:
    with torch.device("meta"):
        return type(model)(config)


def _tensors(module: nn.Module, *, recurse: bool = True) -> dict[str, Tensor]:
    parameters = module.named_parameters(recurse=recurse, remove_duplicate=False)
    return dict(chain(parameters, module.named_buffers(recurse=recurse, remove_duplicate=False)))
