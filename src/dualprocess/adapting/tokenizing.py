"""The tokenizer that a model is adapted to, and the text in its tokens."""

import copy
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import islice

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import (
    GenerationConfig,
    PreTrainedTokenizerBase,
    PreTrainedTokenizerFast,
)

from ..common.errors import InputError
from ..common.progress import warn
from ..forgetting.symbols import add_symbols
from ..models.framing import frame_of
from ..models.loading import Files, explained, load_tokenizer
from ..models.origin import Origin
from ..models.reading import TextReader
from ..models.tokenizer_files import as_loaded
from ..training import starting
from ..training.data import vocabulary
from ..training.data.token_store import TokenStore
from ..training.launch import Launch
from . import chat
from .extending import extend_tokenizer
from .replacing import stop_ids
from .settings import AdaptSettings
from .spellings import Vocabulary

_LEAST_COUNT = 5
_CHARACTERS_READ = 20_000_000
_SENTENCE = "It is 12, or more."


def given_tokenizer(
    settings: AdaptSettings, files: Files, added: Sequence[str]
) -> PreTrainedTokenizerBase | None:
    """The tokenizer that the settings give; None if it is to be learned from the text."""
    if settings.tokenizer:
        tokenizer = _suited(load_tokenizer(settings.tokenizer), files)
    elif added:
        tokenizer = copy.deepcopy(files.tokenizer)
        ids = add_symbols(tokenizer, added)
        rows = files.config.get_text_config().vocab_size
        if len(tokenizer) == len(files.tokenizer) and max(ids) < rows:
            raise InputError(f"{files.source} already has every token of --add-tokens")
    elif settings.undertrained:
        tokenizer = files.tokenizer
    else:
        return None
    starting.check_tokenizer(tokenizer, settings.tokenizer or files.source, causal=files.is_decoder)
    return tokenizer


def tokenised(
    launch: Launch,
    settings: AdaptSettings,
    model: str,
    files: Files,
    origin: Origin,
    given: PreTrainedTokenizerBase | None,
) -> TokenStore:
    """The text in the tokens of `given`, or of a tokenizer that is learned from it."""
    key = (
        vocabulary.digest(given) if given else [settings.symbols, settings.vocab, files.is_decoder]
    )
    make = (lambda: given) if given else partial(_learned, launch, settings, files)
    old = [
        files.config.model_type,
        vocabulary.digest(files.tokenizer),
        files.tokenizer.chat_template,
    ]
    return launch.tokens(
        [key, old, _limits(settings)], make, published=origin.tokenizer, model=model
    )


def _limits(settings: AdaptSettings) -> tuple[int, int, float]:
    """The most tokens to add, how often the text must hold each, and the most that they may save.

    A new row starts out worse than its old pieces, so the harm that training must undo grows with
    the number of rows and with their share of the text. The default steps allow 509, and 14.5%.
    """
    if settings.extend:
        return settings.extend, 2, 1.0
    root = (settings.steps * (settings.batch or 0) * settings.length) ** 0.5
    return round(1.3 * root), _LEAST_COUNT, min(max(root / 2_700, 0.1), 1.0)


def _learned(launch: Launch, settings: AdaptSettings, files: Files) -> PreTrainedTokenizerBase:
    texts, causal = launch.texts, files.is_decoder
    if not settings.vocab:
        return _extended(launch, settings, files)
    launch.say("Training a tokenizer.")
    if settings.symbols:
        new = vocabulary.symbol_tokenizer(texts.documents("train"), settings.vocab, causal=causal)
    elif not _needs_its_kind(files):
        new = vocabulary.subword_tokenizer(texts.sample(), settings.vocab, causal=causal)
    else:
        new = _of_its_kind(files, texts.sample(), settings.vocab)
    return _suited(new, files)


def _extended(launch: Launch, settings: AdaptSettings, files: Files) -> PreTrainedTokenizerBase:
    launch.say("Extending the tokenizer.")
    old, texts = files.tokenizer, launch.texts
    stride = texts.survey.characters["train"] // _CHARACTERS_READ + 1
    sample = map(
        TextReader(old, quiet=True).text, islice(texts.documents("train"), 0, None, stride)
    )
    count, least, share = _limits(settings)
    new = extend_tokenizer(old, sample, count, min_count=least, shorter_by=share)
    if not (added := len(new) - len(old)):
        warn(
            f"the text has no common word that {files.source} lacks a token for, so there is no "
            f"new row to train. To train all its rows, add --tokenizer {files.source}"
        )
    elif added < (settings.extend or 0):
        warn(
            f"the text repeats too little for {settings.extend:,} new tokens; {added:,} are added."
        )
    launch.say(f"It has {added:,} new tokens.")
    return new


def _suited(new: PreTrainedTokenizerBase, files: Files) -> PreTrainedTokenizerBase:
    """`new` with the model's chat template and stop tokens, as `AutoTokenizer` will load it."""
    new = chat.with_chat(Vocabulary(new).tokenizer, files.tokenizer, _stops(files))
    loaded = as_loaded(new, files.config)
    read = (one.decode(one.encode(_SENTENCE, add_special_tokens=False)) for one in (new, loaded))
    if len({str(text).strip() for text in read}) > 1:
        raise InputError(
            f"AutoTokenizer loads every {files.config.model_type} model with "
            f"{type(loaded).__name__}, which misreads this vocabulary; use --vocab or --extend"
        )
    return loaded


def _stops(files: Files) -> list[int]:
    stops = stop_ids(getattr(files.config.get_text_config(), "eos_token_id", None))
    if (files.weights.parent / "generation_config.json").is_file():
        with explained(files.source):
            stops += stop_ids(GenerationConfig.from_pretrained(files.weights.parent).eos_token_id)
    return stops


def _needs_its_kind(files: Files) -> bool:
    """Our usual tokenizer would put a space after each marker, or not be loaded as it is."""
    if files.tokenizer.chat_template:
        return True
    usual = vocabulary.subword_tokenizer([], 1_000, causal=files.is_decoder)
    return type(as_loaded(usual, files.config)) is not type(usual)


def _of_its_kind(files: Files, texts: Iterable[str], size: int) -> PreTrainedTokenizerBase:
    """Byte-level BPE with the model's special tokens, and its splitting if that is by bytes too."""
    old, new = files.tokenizer, Tokenizer(models.BPE())
    new.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    new.decoder = decoders.ByteLevel()
    if Vocabulary(old).is_bytewise:
        new.pre_tokenizer = old.backend_tokenizer.pre_tokenizer
        new.normalizer = old.backend_tokenizer.normalizer
    roles = {role: name for role, name in old.special_tokens_map.items() if isinstance(name, str)}
    opening, closing = map(old.convert_ids_to_tokens, frame_of(old, causal=False)[:2])
    special = list(dict.fromkeys([*roles.values(), *opening, *closing]))
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    if size < len(alphabet) + len(special):
        raise InputError(
            f"vocab must be at least {len(alphabet) + len(special)}, to hold every byte"
        )
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        min_frequency=2,
        special_tokens=special,
        initial_alphabet=alphabet,
        show_progress=False,
    )
    new.train_from_iterator(vocabulary.short_pieces(texts), trainer)
    new.post_processor = processors.TemplateProcessing(
        single=[*opening, "$A", *closing],
        special_tokens=[(name, new.token_to_id(name)) for name in {*opening, *closing}],
    )
    inputs = ["input_ids", "attention_mask"]
    return PreTrainedTokenizerFast(tokenizer_object=new, model_input_names=inputs, **roles)
