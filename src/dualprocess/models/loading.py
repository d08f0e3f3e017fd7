"""Fetching and loading a checkpoint, without remote code and by default without pickles."""

import copy
import errno
import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import errors as hub_errors
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from tokenizers import Tokenizer, pre_tokenizers
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForMaskedLM,
    AutoTokenizer,
    PreTrainedConfig,
    PreTrainedTokenizerBase,
    TokenizersBackend,
)

from ..common.devices import free_memory
from ..common.errors import InputError
from .network import Network
from .series import ADAPTER, Checkpoint, adapter_refusal

_SAFE = ("model.safetensors", "model.safetensors.index.json")
_PICKLED = ("pytorch_model.bin", "pytorch_model.bin.index.json")
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "vocab.txt", "vocab.json")
_COPY_HEAD = "copy_head.safetensors"
_CPU = torch.device("cpu")


class Unusable(InputError):
    """This checkpoint is missing or damaged. Others of its series may be fine."""


@dataclass(frozen=True)
class Files:
    """A checkpoint on disk whose weights are not loaded yet."""

    source: str
    weights: Path
    config: Any
    tokenizer: Any

    @property
    def is_decoder(self) -> bool:
        return is_decoder(self.config)


def is_decoder(config: PreTrainedConfig) -> bool:
    kind = type(config)
    masked = kind in transformers.MODEL_FOR_MASKED_LM_MAPPING
    if config.is_encoder_decoder or kind not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        return False
    return not masked or getattr(config, "is_decoder", False)


def fetch(
    checkpoint: Checkpoint, *, tokenizer: str | None, allow_pickle: bool, cache: Path | None = None
) -> Files:
    """Download what is not local, into `cache` or else the hub client's own."""
    config, name = fetch_config(checkpoint, cache), _weights_name(checkpoint, allow_pickle, cache)
    with explained(checkpoint.source):
        words = _tokenizer(checkpoint, tokenizer, cache)
        weights = _needed(checkpoint, name, cache)
        if weights.suffix == ".json":
            for shard in sorted(set(json.loads(weights.read_bytes())["weight_map"].values())):
                _needed(checkpoint, shard, cache)
        _file(checkpoint, "generation_config.json", cache)
        if _has_copy_head(config):
            _needed(checkpoint, _COPY_HEAD, cache)
    return Files(checkpoint.source, weights, config, words)


def fetch_present(source: str, names: Iterable[str]) -> dict[str, Path]:
    """Those of the files `names` that a folder or a hub model has."""
    folder = Path(source).expanduser()
    checkpoint = Checkpoint(source, str(folder) if folder.is_dir() else source, folder.is_dir())
    with explained(source):
        return {name: Path(file) for name in names if (file := _file(checkpoint, name, None))}


def outline(
    checkpoint: Checkpoint, *, tokenizer: str | None, allow_pickle: bool
) -> tuple[Any, Any]:
    """The config and the tokenizer of a checkpoint whose weights exist, but are not downloaded."""
    config = fetch_config(checkpoint)
    _weights_name(checkpoint, allow_pickle)
    with explained(checkpoint.source):
        return config, _tokenizer(checkpoint, tokenizer, None)


def fetch_config(checkpoint: Checkpoint, cache: Path | None = None) -> Any:
    """The cheapest proof that a checkpoint exists."""
    with explained(checkpoint.source):
        # Beside a local model, transformers would apply an adapter or not, as peft is installed.
        may_be_adapter = checkpoint.local or not _file(checkpoint, "config.json", cache)
        if may_be_adapter and _file(checkpoint, ADAPTER, cache):
            raise adapter_refusal(checkpoint.source)
        return read_config(_needed(checkpoint, "config.json", cache).parent)


def read_config(path: Path) -> Any:
    """The config, without its choice of kernels: transformers would download and run those."""
    config = AutoConfig.from_pretrained(path, trust_remote_code=False)
    config._attn_implementation = "eager" if config._attn_implementation == "eager" else None
    config._experts_implementation = None
    return config


def _weights_name(checkpoint: Checkpoint, allow_pickle: bool, cache: Path | None = None) -> str:
    """The file that holds or lists the weights, decided without downloading any."""
    # Not left to `from_pretrained`, which on meeting a pickle asks a web service to convert it.
    with explained(checkpoint.source):
        present = (n for n in (*_SAFE, *_PICKLED) if _file(checkpoint, n, cache, dry_run=True))
        name = next(present, None)
    if name is None:
        raise Unusable(f"{checkpoint.source} has no weights ({_SAFE[0]})")
    if name in _PICKLED and not allow_pickle:
        raise InputError(
            f"{checkpoint.source} has only pickled weights ({name}); "
            "add --allow-pickle if you trust their source"
        )
    return name


def load(files: Files, device: torch.device, *, with_head: bool = False) -> Network:
    """The body alone, or `with_head` the model that predicts tokens."""
    head = AutoModelForCausalLM if files.is_decoder else AutoModelForMaskedLM
    model = load_model(files, head if with_head else AutoModel, device)
    return Network(model, files.tokenizer, decoder=files.is_decoder)


def load_model(
    files: Files,
    auto: type[Any],
    device: torch.device = _CPU,
    *,
    adds_copy_head: bool = False,
) -> Any:
    """Load with the class `auto` onto `device`, in float32 whatever type was stored.

    A model with a copy head predicts wrongly without it, so it is refused unless the caller
    `adds_copy_head` to what this returns.
    """
    if _has_copy_head(files.config) and auto is not AutoModel and not adds_copy_head:
        raise InputError(f"{files.source} has a copy head, which this command would leave out")
    check_weights_fit(files.source, files.config, device, auto)
    with explained(files.source):
        model, loaded = auto.from_pretrained(
            files.weights.parent,
            config=copy.deepcopy(files.config),
            dtype=torch.float32,
            use_safetensors=files.weights.name in _SAFE,
            trust_remote_code=False,
            use_kernels=False,  # Else on a GPU, `train()` downloads code from the hub and runs it.
            output_loading_info=True,
        )
    # Missing weights are drawn at random, and a probe would not notice.
    missing = sorted(key for key in loaded["missing_keys"] if "pooler" not in key)
    if missing:
        stored = (files.config.architectures or [type(model).__name__])[0]
        cause = "" if stored == type(model).__name__ else f", since it is a {stored}"
        remedy = "; name a language model that has its own head" if cause else ""
        lack = f"{files.source} lacks {len(missing)} weights, such as {missing[0]}"
        raise Unusable(lack + cause + remedy)
    if getattr(model, "pooler", None) is not None:
        for weights in model.pooler.parameters():
            weights.data.zero_()  # Never read, and if drawn at random it would spoil fingerprints.
    return model.to(device)


def check_weights_fit(
    source: str, config: PreTrainedConfig, device: torch.device, auto: type[Any] = AutoModel
) -> None:
    """Refuse a model whose weights alone are too large. They pass through the CPU's memory."""
    with explained(source), torch.device("meta"):
        shape = auto.from_config(copy.deepcopy(config), trust_remote_code=False)
    needed = 4 * shape.num_parameters()
    for place in dict.fromkeys([device, _CPU]):
        if needed > (free := free_memory(place)):
            raise InputError(
                f"the weights of {source} take {needed / 1e9:,.1f} GB in float32, and {place} has "
                f"{free / 1e9:,.1f} GB free; choose a smaller model, or another --device"
            )


def _has_copy_head(config: PreTrainedConfig) -> bool:
    return getattr(config, "dualprocess", {}).get("reading", {}).get("new_tokens") == "copy"


def signature(folder: Path) -> str:
    """A digest of samples of a folder's weight files: cheap, and it changes with any training."""
    digest = hashlib.blake2b(digest_size=8)
    for file in sorted([*folder.glob("model*.safetensors"), *folder.glob("pytorch_model*.bin")]):
        size = file.stat().st_size
        with file.open("rb") as content:
            for part in range(64):
                content.seek(size * part // 64)
                digest.update(content.read(4_096))
    return digest.hexdigest()


def _needed(checkpoint: Checkpoint, name: str, cache: Path | None) -> Path:
    if found := _file(checkpoint, name, cache):
        return Path(found)
    raise Unusable(f"{checkpoint.source} has no {name}")


def _file(checkpoint: Checkpoint, name: str, cache: Path | None, dry_run: bool = False) -> Any:
    """A file's path, or in a dry run the hub's metadata. None if there is no such file."""
    if checkpoint.local:
        path = Path(checkpoint.source, name)
        return path if path.is_file() else None
    repository, _, revision = checkpoint.source.partition("@")
    try:
        return hf_hub_download(
            repository, name, revision=revision or None, cache_dir=cache, dry_run=dry_run
        )
    except hub_errors.LocalEntryNotFoundError:
        if name != "config.json":
            return None  # Offline, the cache may hold the weights under another name.
        raise InputError(
            f"{checkpoint.source} is no folder, and the hub cannot be reached or refuses it"
        ) from None
    except hub_errors.EntryNotFoundError:
        return None
    except hub_errors.GatedRepoError:
        raise InputError(f"{repository} is gated: accept its terms and run hf auth login") from None
    except (hub_errors.RepositoryNotFoundError, hub_errors.RevisionNotFoundError):
        raise Unusable(f"{checkpoint.source} is no folder, and is not on the hub") from None


def _tokenizer(checkpoint: Checkpoint, chosen: str | None, cache: Path | None) -> Any:
    if chosen:
        return load_tokenizer(chosen)
    source = checkpoint.source
    if checkpoint.local:
        series = Path(checkpoint.model).expanduser()
        for folder in (Path(source), Path(source).parent, series, series / "model"):
            if any((folder / name).is_file() for name in _TOKENIZER_FILES):
                source = str(folder)
                break
            if not checkpoint.in_series:
                break
    return load_tokenizer(source, cache, failure=Unusable)


def load_tokenizer(
    source: str, cache: Path | None = None, *, failure: type[InputError] = InputError
) -> Any:
    """The tokenizer of a folder, or of a hub name with an optional `@revision`."""
    folder = Path(source).expanduser()  # Only to look: on Windows it respells a hub name.
    name, _, revision = (str(folder), "", "") if folder.is_dir() else source.partition("@")
    advice = "name one with --tokenizer"
    try:
        with hushed():
            tokenizer: Any = AutoTokenizer.from_pretrained(
                name, revision=revision or "main", cache_dir=cache, trust_remote_code=False
            )
    except Exception as error:
        raise failure(f"{source} has no usable tokenizer ({_brief(error)}); {advice}") from None
    # Given no files, transformers makes a tokenizer of special tokens alone.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise Unusable(f"{source} has no tokenizer; {advice}")
    if folder.is_dir() and _is_misguessed(tokenizer, folder):
        raise failure(
            f"{folder / 'tokenizer_config.json'} is missing or incomplete, and the tokenizer is "
            "not the same without it; put it back"
        )
    restore_splitting(tokenizer, revision or None, cache)
    return tokenizer


def may_drop_splitting(tokenizer: object) -> bool:
    """Whether its class, on loading, puts plain byte-level splitting in place of the file's."""
    return isinstance(tokenizer, transformers.GPT2Tokenizer | transformers.GPTNeoXTokenizer)


def restore_splitting(
    tokenizer: PreTrainedTokenizerBase, revision: str | None = None, cache: Path | None = None
) -> None:
    """Give `tokenizer` back the steps of splitting that its published tokenizer.json has.

    SmolLM2 was trained on single digits. transformers 4 and llama.cpp split them off, and
    transformers 5 does not.
    """
    if not may_drop_splitting(tokenizer) or not (source := tokenizer.name_or_path):
        return
    file: object = Path(source, "tokenizer.json")
    if not Path(source).is_dir():
        with suppress(hub_errors.HFValidationError):  # A folder that has since been removed.
            file = try_to_load_from_cache(source, "tokenizer.json", cache, revision)
    if isinstance(file, str | Path) and Path(file).is_file():
        published = Tokenizer.from_file(str(file)).pre_tokenizer
        if isinstance(published, pre_tokenizers.Sequence):
            tokenizer.backend_tokenizer.pre_tokenizer = published


def _is_misguessed(tokenizer: TokenizersBackend, folder: Path) -> bool:
    """Whether transformers has guessed the tokenizer's class, and wrongly.

    Where no class is named, transformers takes the architecture's usual one, with that one's
    splitting and special tokens. That is right for many published models, and wrong for ours.
    """
    saved, settings = folder / "tokenizer.json", folder / "tokenizer_config.json"
    if not saved.is_file() or (settings.is_file() and b"tokenizer_class" in settings.read_bytes()):
        return False
    core, sample = Tokenizer.from_file(str(saved)), "The café's 12 doors, (a_b)."
    core.no_padding()
    special = {token for token, added in core.get_added_tokens_decoder().items() if added.special}
    return (
        core.get_vocab() != tokenizer.get_vocab()
        or core.encode(sample).ids != tokenizer(sample)["input_ids"]
        or not special <= set(tokenizer.all_special_ids)
    )


@contextmanager
def hushed() -> Iterator[None]:
    """Silence the warnings and progress bars of transformers."""
    logging = transformers.utils.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


@contextmanager
def explained(source: str) -> Iterator[None]:
    """Quiet the loaders, and turn their many kinds of failure into one message."""
    try:
        with hushed():
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno == errno.ENOSPC:
            raise
        if "trust_remote_code" in str(error):
            raise InputError(f"{source} needs code from the hub, which is never run") from None
        raise Unusable(f"cannot load {source}: {_brief(error)}") from None


def _brief(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:300] or type(error).__name__
