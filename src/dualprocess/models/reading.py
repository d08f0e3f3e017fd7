"""The one path from a user's document to a model's ids.

A chat is written in the model's template. A special token that is written in a text is that token.
"""

from collections.abc import Sequence
from itertools import takewhile

from jinja2 import TemplateError
from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerBase

from ..common.errors import InputError
from ..common.progress import warn
from ..corpora.chats import REASONING, REASONING_KEYS, Message
from ..corpora.documents import Document
from ..corpora.symbols import speller


def bare_backend(tokenizer: PreTrainedTokenizerBase) -> Tokenizer:
    """A copy of the Rust tokenizer that neither pads nor cuts, and is far faster on its own."""
    if not getattr(tokenizer, "is_fast", False):
        raise InputError(
            f"{type(tokenizer).__name__} is not a fast Hugging Face tokenizer; name one that has "
            "a tokenizer.json"
        )
    backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    backend.no_padding()
    backend.no_truncation()
    return backend


def template_source(tokenizer: PreTrainedTokenizerBase) -> str:
    """The text of its chat templates; empty if it has none."""
    template = tokenizer.chat_template or ""
    return "".join(template.values()) if isinstance(template, dict) else template


class TextReader:
    """Turns documents into the text that `tokenizer` should read, and into its ids.

    It warns once of each thing that it cannot pass on, unless it is `quiet`.
    """

    def __init__(self, tokenizer: PreTrainedTokenizerBase, *, quiet: bool = False) -> None:
        self._tokenizer, self.backend = tokenizer, bare_backend(tokenizer)
        self._spell, self._template = speller(tokenizer), template_source(tokenizer)
        self._quiet, self._said = quiet, set[str]()

    def ids(self, documents: Sequence[Document]) -> list[list[int]]:
        """Each document's ids, with nothing put around them."""
        texts = list(map(self.text, documents))
        return [one.ids for one in self.backend.encode_batch_fast(texts, add_special_tokens=False)]

    def text(self, document: Document) -> str:
        if not document.messages:
            return self._spell(document)
        if not self._template:
            self._warn(document, "the tokenizer has no chat template, so chats lose their roles")
            return self._spell(document)
        messages = list(map(self._suited, takewhile(_is_not_silent, document.messages)))
        if len(messages) < len(document.messages):
            self._warn(document, "a chat is cut off where a turn of the assistant is empty")
        if not messages:
            return ""
        try:
            tools: list = list(document.tools)
            text = self._tokenizer.apply_chat_template(messages, tools or None, tokenize=False)
        except (TemplateError, TypeError) as error:
            raise InputError(
                f"{document.place}: the template refuses this chat ({error}); mend or remove it"
            ) from None
        self._check_written(document, messages, str(text))
        return str(text)

    def _suited(self, message: Message) -> Message:
        """`message`, with its reasoning under each name that templates use."""
        if REASONING not in message:
            return message
        return message | dict.fromkeys(REASONING_KEYS, message[REASONING])

    def _check_written(self, document: Document, messages: list[Message], text: str) -> None:
        """Templates pass over what they do not know. Many drop earlier reasoning on purpose."""
        calls = [call["function"] for one in messages for call in one.get("tool_calls", ())]
        if calls and ("tool_call" not in self._template or calls[-1]["name"] not in text):
            raise InputError(
                f"{document.place}: the chat calls the tool {calls[-1]['name']!r}, and the model's "
                "chat template does not write tool calls, so it would learn an empty turn; write "
                "the calls into each message's content, or remove such chats"
            )
        has_reasoning = any(REASONING in message for message in messages)
        if has_reasoning and not any(key in self._template for key in REASONING_KEYS):
            self._warn(document, "the chat template does not write reasoning, so that is left out")

    def _warn(self, document: Document, remark: str) -> None:
        if not self._quiet and remark not in self._said:
            self._said.add(remark)
            warn(f"{remark} (first in {document.place}).")


def _is_not_silent(message: Message) -> bool:
    """Whether it is anything but a turn of the assistant with no answer and no call."""
    return message["role"] != "assistant" or bool(message["content"] or "tool_calls" in message)
