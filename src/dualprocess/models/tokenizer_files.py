"""Saving a tokenizer so that transformers 4 and 5 and llama.cpp all read it alike.

One that is unchanged keeps its published files. One that only has more tokens gets those files with
the tokens appended. Any other is saved by transformers, in the words that version 4 knows.
"""

import json
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from tokenizers import pre_tokenizers
from transformers import PreTrainedConfig, PreTrainedTokenizerBase

from ..common.errors import InputError
from .encoding import framing
from .json_files import Json, read_json, write_json
from .loading import hushed, load_tokenizer, may_drop_splitting
from .origin import SENTENCEPIECE_FILES
from .sentencepiece_file import with_new_pieces

_CORE, _SETTINGS = "tokenizer.json", "tokenizer_config.json"
_LISTS = ("vocab.json", "merges.txt", "vocab.txt")
_AS_WRITTEN = "PreTrainedTokenizerFast"  # In both versions, the class that follows tokenizer.json.
_STEPS = ("normalizer", "pre_tokenizer")
_SAMPLE = "It's  2014,\n\nund  die Bäume (a_b) 我想"
_TOKENS_TRIED = 200


def save_tokenizer(
    tokenizer: PreTrainedTokenizerBase, folder: Path, published: Mapping[str, Path]
) -> None:
    """Write `tokenizer` into `folder`, and check that it loads with the same ids.

    `published` are the files, by name, of a tokenizer that it may equal or extend.
    """
    old = _extended_by(tokenizer, published)
    if old is None:
        tokenizer.save_pretrained(folder)
        settings = _for_version_4(read_json(folder / _SETTINGS))
        splitting = tokenizer.backend_tokenizer.pre_tokenizer
        if isinstance(splitting, pre_tokenizers.ByteLevel):  # Version 4 would take it to be off.
            settings["add_prefix_space"] = splitting.add_prefix_space
        if getattr(tokenizer, "legacy", False):  # It decides Llama's spaces, and is not saved.
            settings["legacy"] = True
        write_json(folder / _SETTINGS, settings)
    else:
        for name, file in published.items():
            shutil.copyfile(file, folder / name)
        _append(tokenizer, old, folder)
        if len(tokenizer) > len(old) or _model_type(folder) != _model_type(
            published[_SETTINGS].parent
        ):
            _name_class(old, folder)
    is_changed = old is None or len(tokenizer) > len(old)
    if is_changed and may_drop_splitting(old or tokenizer):
        _keep_splitting(tokenizer, folder)
    if published:  # Any other tokenizer is one of ours, which is loaded as it is written.
        _check_loads(tokenizer, folder)


def as_loaded(
    tokenizer: PreTrainedTokenizerBase, config: PreTrainedConfig
) -> PreTrainedTokenizerBase:
    """What `AutoTokenizer` makes of it beside `config`. For Qwen2, it puts in its own splitting."""
    with tempfile.TemporaryDirectory() as folder, hushed():
        tokenizer.save_pretrained(folder)
        config.save_pretrained(folder)
        loaded = load_tokenizer(folder)
    return tokenizer if type(loaded) is type(tokenizer) else loaded


def _extended_by(
    tokenizer: PreTrainedTokenizerBase, published: Mapping[str, Path]
) -> PreTrainedTokenizerBase | None:
    """The published tokenizer, if `tokenizer` differs from it only by more tokens or a template."""
    if _SETTINGS not in published:
        return None
    try:
        old = load_tokenizer(str(published[_SETTINGS].parent))
    except InputError:
        return None
    was, now = _state(old), _state(tokenizer)
    is_alike = all(was[step] == now[step] for step in _STEPS) and framing(old) == framing(tokenizer)
    has_roles = old.special_tokens_map == tokenizer.special_tokens_map
    has_ids = tokenizer.get_vocab().items() >= old.get_vocab().items()
    return old if is_alike and has_roles and has_ids else None


def _append(tokenizer: PreTrainedTokenizerBase, old: PreTrainedTokenizerBase, folder: Path) -> None:
    """Bring the copies of the files of `old` up to `tokenizer`."""
    if tokenizer.chat_template != old.chat_template:  # This file overrules the settings.
        tokenizer.save_chat_templates(folder, {}, None, save_jinja_files=True)
    state, was = _state(tokenizer), _state(old)
    model, added = state["model"], state["added_tokens"]
    if (model, added) == (was["model"], was["added_tokens"]):
        return
    core = read_json(folder / _CORE) if (folder / _CORE).exists() else state
    write_json(
        folder / _CORE, core | {"model": _model(core["model"], model), "added_tokens": added}
    )

    settings = read_json(folder / _SETTINGS)
    if added != was["added_tokens"]:
        listed = {str(one["id"]): {key: one[key] for key in one if key != "id"} for one in added}
        settings["added_tokens_decoder"] = listed
        (folder / "added_tokens.json").unlink(missing_ok=True)  # That list has replaced it.
    if "vocab_size" in settings:
        settings["vocab_size"] = tokenizer.vocab_size
    if settings != read_json(folder / _SETTINGS):
        write_json(folder / _SETTINGS, settings)

    if model != was["model"] and any((folder / name).exists() for name in _LISTS):
        for name in _LISTS:
            (folder / name).unlink(missing_ok=True)
        tokenizer.backend_tokenizer.model.save(str(folder))
    for file in (folder / name for name in SENTENCEPIECE_FILES if (folder / name).exists()):
        if longer := with_new_pieces(file.read_bytes(), state):
            file.write_bytes(longer)
        else:
            file.unlink()  # It would give the new tokens' words their old ids.


def _model(published: Json, new: Json) -> Json:
    """The published model with the new vocabulary. Old readers know merges only as text."""
    model = published | {"vocab": new["vocab"]}
    if "merges" in new:
        merges = new["merges"]
        were_text = any(isinstance(merge, str) for merge in published["merges"][:1])
        as_text = were_text and not any(" " in left + right for left, right in merges)
        model["merges"] = [" ".join(pair) for pair in merges] if as_text else merges
    return model


def _model_type(folder: Path) -> str | None:
    config = folder / "config.json"
    return read_json(config).get("model_type") if config.is_file() else None


def _name_class(tokenizer: PreTrainedTokenizerBase, folder: Path) -> None:
    """Write the class into settings that, like gpt2's, leave it to be guessed from the model."""
    settings = read_json(folder / _SETTINGS)
    if "tokenizer_class" not in settings:
        named = settings | {"tokenizer_class": type(tokenizer).__name__}
        write_json(folder / _SETTINGS, _for_version_4(named))


def _keep_splitting(tokenizer: PreTrainedTokenizerBase, folder: Path) -> None:
    """Name a class that splits as tokenizer.json says, where the tokenizer's own would not."""
    if isinstance(tokenizer.backend_tokenizer.pre_tokenizer, pre_tokenizers.Sequence):
        own = {"tokenizer_class": _AS_WRITTEN, "model_input_names": tokenizer.model_input_names}
        settings = read_json(folder / _SETTINGS)
        roles = {k: name for k, name in tokenizer.special_tokens_map.items() if k not in settings}
        write_json(folder / _SETTINGS, settings | roles | own)


def _for_version_4(settings: Json) -> Json:
    """A tokenizer_config.json of transformers 5, under the names that both versions read."""
    if isinstance(settings.get("extra_special_tokens"), list):
        settings["additional_special_tokens"] = settings.pop("extra_special_tokens")
    if settings.get("tokenizer_class") == "TokenizersBackend":
        settings["tokenizer_class"] = _AS_WRITTEN
        settings.setdefault("model_input_names", ["input_ids", "attention_mask"])
    return settings


def _check_loads(tokenizer: PreTrainedTokenizerBase, folder: Path) -> None:
    latest = range(max(len(tokenizer) - _TOKENS_TRIED, 0), len(tokenizer))
    again = load_tokenizer(str(folder))
    for text in (_SAMPLE, " ".join(str(tokenizer.decode([token])) for token in latest)):
        if again.encode(text, verbose=False) != tokenizer.encode(text, verbose=False):
            raise InputError(
                f"the saved tokenizer gives other ids than training did, for {text[:60]!r}: "
                f"transformers loads it as {type(again).__name__}. Use a tokenizer of that class"
            )


def _state(tokenizer: PreTrainedTokenizerBase) -> Json:
    return json.loads(tokenizer.backend_tokenizer.to_str())
