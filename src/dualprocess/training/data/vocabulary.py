"""New tokenizers, and encoding documents with any."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerBase, PreTrainedTokenizerFast

from ...common.errors import InputError
from ...common.progress import warn
from ...corpora.documents import Document
from ...corpora.symbols import TAB
from ...models.framing import frame_of
from ...models.open_model import ordinary, true_ids
from ...models.reading import TextReader

Encoder = Callable[[Sequence[Document]], list[list[int]]]
"""From documents to their ids."""

_SPECIAL = {"pad": "[PAD]", "unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]", "mask": "[MASK]"}
_SPARE = "[NEW"
_BYTES = 256
_MOST_SYMBOLS = 10_000_000


def subword_tokenizer(texts: Iterable[str], vocab: int, *, causal: bool) -> PreTrainedTokenizerBase:
    """Byte-level BPE, which reads any text and trains to the same result each time."""
    if vocab < _BYTES + len(_SPECIAL):
        raise InputError(f"vocab must be at least {_BYTES + len(_SPECIAL)}, to hold every byte")
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=vocab,
        min_frequency=2,
        special_tokens=list(_SPECIAL.values()),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(short_pieces(texts), trainer)
    return _wrapped(tokenizer, causal=causal)


def symbol_tokenizer(
    documents: Iterable[Document], vocab: int, *, causal: bool, spare: int = 0
) -> PreTrainedTokenizerBase:
    """A token for each of the commonest symbols, then `spare` ones."""
    aliases = [f"{_SPARE}{number}]" for number in range(spare)]
    reserved = {*_SPECIAL.values(), *aliases}
    counts: Counter[str] = Counter()
    longest = 0
    for one in documents:
        counts.update(symbols := one.symbols())
        longest = max(longest, len(symbols))
        if taken := sorted(reserved.intersection(symbols)):
            raise InputError(f"{one.place}: the symbol {taken[0]} is a special token's; rename it")
        if len(counts) > _MOST_SYMBOLS:
            raise InputError(f"{one.place}: over {_MOST_SYMBOLS:,} different symbols by here")
    if longest == 1:
        warn("each line or row holds one symbol. To make sequences of events, see --group.")
    if len(counts) < 2:
        raise InputError("the training text has fewer than two different symbols")
    if vocab <= len(_SPECIAL) + 1:
        raise InputError(f"vocab must be above {len(_SPECIAL) + 1}: special tokens count in it")
    ranked = [*_SPECIAL.values(), *sorted(counts, key=lambda symbol: (-counts[symbol], symbol))]
    ids = {symbol: number for number, symbol in enumerate(ranked[:vocab] + aliases)}
    tokenizer = Tokenizer(models.WordLevel(ids, unk_token=_SPECIAL["unk"]))
    if any(len(symbol.split()) > 1 for symbol in counts):
        tokenizer.pre_tokenizer = pre_tokenizers.CharDelimiterSplit(TAB)
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    wrapped = _wrapped(tokenizer, causal=causal)
    if aliases:
        wrapped.add_special_tokens({"extra_special_tokens": aliases})
    return wrapped


def digest(tokenizer: PreTrainedTokenizerBase) -> str:
    """A digest of the vocabulary, which changes when a token or its id does."""
    content = json.dumps(sorted(tokenizer.get_vocab().items())).encode()
    return hashlib.blake2b(content, digest_size=8).hexdigest()


def spare_ids(tokenizer: PreTrainedTokenizerBase) -> list[int]:
    """The ids that serve as aliases, in order."""
    special = zip(tokenizer.all_special_tokens, tokenizer.all_special_ids, strict=True)
    return sorted(token for name, token in special if name.startswith(_SPARE))


def text_encoder(tokenizer: PreTrainedTokenizerBase) -> Encoder:
    """The store ends each document with the separator, so one that it ends with is dropped."""
    reader, separator = TextReader(tokenizer), frame_of(tokenizer, causal=True).separator
    symbols, unknown = _symbol_ids(reader.backend), repeat(tokenizer.unk_token_id)

    def encode(documents: Sequence[Document]) -> list[list[int]]:
        if symbols and all(len(one.items) == one.text.count(" ") + 1 for one in documents):
            return [list(map(symbols.get, one.items, unknown)) for one in documents]
        return [ids[:-1] if ids[-1:] == separator else ids for ids in reader.ids(documents)]

    return encode


def _symbol_ids(backend: Tokenizer) -> dict[str, int]:
    """The vocabulary, if a look-up in it is all that the tokenizer would do, more slowly."""
    if not isinstance(backend.model, models.WordLevel) or backend.normalizer:
        return {}
    is_plain = all(token.special for token in backend.get_added_tokens_decoder().values())
    if not is_plain or not isinstance(backend.pre_tokenizer, pre_tokenizers.WhitespaceSplit):
        return {}
    return backend.get_vocab(with_added_tokens=False)


def numbering_encoder(tokenizer: PreTrainedTokenizerBase) -> Encoder:
    """An encoder that gives each symbol outside the vocabulary its own id within its line."""
    known = ordinary(tokenizer.get_vocab(), tokenizer.all_special_ids)
    return lambda documents: [true_ids(one.symbols(), known)[0] for one in documents]


def short_pieces(texts: Iterable[str], size: int = 2_000) -> Iterator[str]:
    """Training takes time in the square of a word's length, and a line of DNA is one word."""
    for text in texts:
        for start in range(0, len(text), size):
            yield text[start : start + size]


def _wrapped(tokenizer: Tokenizer, *, causal: bool) -> PreTrainedTokenizerBase:
    """A decoder's text opens with the separator, as its documents did in training."""
    first, last = _SPECIAL["sep" if causal else "cls"], _SPECIAL["sep"]
    single = f"{first} $A" if causal else f"{first} $A {last}"
    tokenizer.post_processor = processors.TemplateProcessing(
        single=single,
        pair=f"{single} {last} $B" if causal else f"{single} $B {last}",
        special_tokens=[(name, tokenizer.token_to_id(name)) for name in {first, last}],
    )
    names = {f"{role}_token": name for role, name in _SPECIAL.items()}
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        bos_token=first,
        eos_token=last,
        model_input_names=["input_ids", "attention_mask"],
        **names,
    )
