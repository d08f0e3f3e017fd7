"""Chats in a cell of a table, in the form that Hugging Face's chat templates read."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

from .cells import BadCell, cell_text
from .lines import quoted

Message = dict[str, Any]
"""A `role` and its `content`. It may also have `REASONING`, `tool_calls` and a tool's id."""

REASONING = "reasoning_content"
REASONING_KEYS = (REASONING, "reasoning", "thinking")
"""What data sets and templates call it."""
_CONTENT_KEYS = ("content", "value", "text")
_ROLES = {"human": "user", "gpt": "assistant", "observation": "tool"}  # As ShareGPT calls them.
_OPENS_CHAT = re.compile(r"""\s*\[\s*\{\s*["'](role|content|from|tool_calls)["']\s*:""")


def chat_messages(cell: object, *, written: bool) -> tuple[Message, ...]:
    """The messages in a cell that is a list of them. Any other cell has none.

    CSV has no lists, so there a chat is `written` in JSON or, by pandas, as Python prints it.
    """
    if written and isinstance(cell, str) and _OPENS_CHAT.match(cell):
        cell = _parsed(cell)
        if isinstance(cell, str):
            raise BadCell("starts as a chat, but is no valid list of messages; save it as JSON")
    if isinstance(cell, list) and all(isinstance(message, dict) for message in cell):
        return tuple(map(_message, cell))
    return ()


def tool_list(cell: object) -> tuple[dict[str, Any], ...]:
    """The definitions of the tools that a chat may call: a list, or one written as text."""
    if not isinstance(cell, list | str) or not cell:
        return ()
    tools = _parsed(cell)
    if not isinstance(tools, list) or not all(isinstance(_parsed(one), dict) for one in tools):
        raise BadCell("has tools that are no list of objects; save them as JSON")
    return tuple(_without_nulls(_parsed(tool)) for tool in tools)


def said_in(message: Message) -> list[str]:
    """A message's reasoning, content and calls, each as text."""
    calls = [call["function"] for call in message.get("tool_calls", ())]
    written = [json.dumps(call, ensure_ascii=False, default=str) for call in calls]
    return [text for text in (message.get(REASONING), message["content"], *written) if text]


def _message(given: dict[str, Any]) -> Message:
    key = next((key for key in _CONTENT_KEYS if key in given), None)
    if key is None and "role" not in given:
        raise BadCell(f"holds {quoted(str(given))}, which is neither text nor a chat message")
    content = given.get(key or "")
    listed = content if isinstance(content, list) else [content]
    parts = [part if isinstance(part, dict) else {"text": part} for part in listed]
    role = str(given.get("role") or given.get("from") or "user")
    message: Message = {"role": _ROLES.get(role, role), "content": _text_of(parts)}

    thoughts = [holder.get(key) for holder in (given, *parts) for key in REASONING_KEYS]
    if reasoning := next((text for text in thoughts if text and isinstance(text, str)), None):
        message[REASONING] = cell_text(reasoning)
    calls = _parsed(given.get("tool_calls") or given.get("function_call") or [])
    calls = calls if isinstance(calls, list) else [calls]
    if calls := calls + [part for part in parts if part.get("type") == "tool_use"]:
        message["tool_calls"] = list(map(_call, calls))
    return message | {key: given[key] for key in ("name", "tool_call_id") if given.get(key)}


def _text_of(parts: list[dict[str, Any]]) -> str:
    """The text of a message's parts, and of the tools' results among them. Pictures have none."""
    texts = []
    for part in parts:
        inner = part.get("content") if part.get("type") == "tool_result" else part.get("text")
        texts.append(_text_of(inner) if isinstance(inner, list) else cell_text(inner))
    return "\n".join(filter(None, texts))


def _call(given: object) -> dict[str, Any]:
    """Templates want the arguments as an object, and OpenAI's logs have them as text."""
    function = (given.get("function") or given) if isinstance(given, dict) else None
    if not isinstance(given, dict) or not isinstance(function, dict) or not function.get("name"):
        raise BadCell(f"holds the tool call {quoted(str(given))}, which names no function")
    arguments = _without_nulls(function.get("arguments") or function.get("input") or {})
    named = {"name": function["name"], "arguments": _parsed(arguments)}
    return {"type": "function", "function": named} | (
        {"id": given["id"]} if given.get("id") else {}
    )


def _parsed(value: Any) -> Any:
    """What a text in JSON, or as Python prints it, stands for. Anything else is left as it is."""
    for parse in (json.loads, ast.literal_eval) if isinstance(value, str) else ():
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return parse(value.strip())
    return value


def _without_nulls(value: Any) -> Any:
    """Parquet gives every object the keys of all the others, with nulls."""
    if not isinstance(value, dict):
        return value
    return {key: _without_nulls(inner) for key, inner in value.items() if inner is not None}
