"""What a chat model needs of its tokenizer: the template, its markers, and chats written in it."""

import copy
import json
from collections.abc import Callable, Collection, Sequence

from jinja2 import TemplateError
from tokenizers import AddedToken, Tokenizer
from transformers import PreTrainedTokenizerBase

from ..common.errors import InputError
from ..corpora.documents import Document
from ..corpora.symbols import speller
from ..models.framing import frame_of
from ..training.data.vocabulary import Encoder


def markers(tokenizer: PreTrainedTokenizerBase) -> dict[int, AddedToken]:
    """By id, the added tokens that its chat template writes, by name or by role."""
    template = tokenizer.chat_template or ""
    template = "".join(template.values()) if isinstance(template, dict) else template
    roles = {str(token) for role, token in tokenizer.special_tokens_map.items() if role in template}
    return {
        at: token
        for at, token in sorted(tokenizer.added_tokens_decoder.items())
        if token.content.strip() and (token.content in template or token.content in roles)
    }


def with_chat(
    new: PreTrainedTokenizerBase, old: PreTrainedTokenizerBase, stops: Collection[int]
) -> PreTrainedTokenizerBase:
    """A copy of `new` with the template and markers of `old`, and with its tokens `stops`.

    A tokenizer that extends `old` may bring a template of its own. That of another model would be
    one that this model never learned.
    """
    new, added = copy.deepcopy(new), old.added_tokens_decoder
    extends = new.get_vocab().items() >= old.get_vocab().items()
    if old.chat_template and not (extends and new.chat_template):
        new.chat_template = old.chat_template
    wanted = markers(old) | {
        at: added[at] for at in stops if at in added and at != old.eos_token_id
    }
    if not extends:
        new.add_tokens(list(wanted.values()))
    return new


def writer(tokenizer: PreTrainedTokenizerBase) -> Callable[[Document], str]:
    """From a document to its text: a chat's in the template, if the tokenizer has one."""
    spell = speller(tokenizer)

    def write(document: Document) -> str:
        if not (document.messages and tokenizer.chat_template):
            return spell(document)
        try:
            return str(tokenizer.apply_chat_template(list(document.messages), tokenize=False))
        except TemplateError as error:
            raise InputError(f"{document.place}: the chat template refuses it: {error}") from None

    return write


def reader(tokenizer: PreTrainedTokenizerBase, special: Collection[int]) -> Tokenizer:
    """Finds the markers and the tokens `special`. Any other, as `[MASK]`, is just text."""
    state, found = json.loads(tokenizer.backend_tokenizer.to_str()), {*markers(tokenizer), *special}
    for token in state["added_tokens"]:
        token["special"] &= token["id"] not in found
    backend = Tokenizer.from_str(json.dumps(state | {"truncation": None, "padding": None}))
    backend.encode_special_tokens = True
    return backend


def encoder(tokenizer: PreTrainedTokenizerBase, special: Collection[int]) -> Encoder:
    """The store ends each document with the separator, so one that it ends with is dropped."""
    write, backend = writer(tokenizer), reader(tokenizer, special)
    separator = frame_of(tokenizer, causal=True).separator

    def encode(documents: Sequence[Document]) -> list[list[int]]:
        found = backend.encode_batch_fast(list(map(write, documents)), add_special_tokens=False)
        return [one.ids[:-1] if one.ids[-1:] == separator else one.ids for one in found]

    return encode
