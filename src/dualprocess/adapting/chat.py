"""What a chat model needs of its tokenizer: the template and its markers."""

import copy
from collections.abc import Collection

from tokenizers import AddedToken
from transformers import PreTrainedTokenizerBase

from ..models.reading import template_source


def markers(tokenizer: PreTrainedTokenizerBase) -> dict[int, AddedToken]:
    """The added tokens, by id, that the chat template writes by name or by role."""
    template = template_source(tokenizer)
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
