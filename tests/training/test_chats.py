"""Chats and special tokens reach every model by one path."""

import json

import pandas as pd
import pytest

from dualprocess import InputError
from dualprocess.auditing.passages import Passages
from dualprocess.corpora.config import TextSettings
from dualprocess.corpora.corpus import Corpus
from dualprocess.models.reading import TextReader
from dualprocess.studies import FinetuneSettings
from tests.adapting.chat_models import SMALL, chat_model, lines, stream
from tests.bare import finetune

WITH_TOOLS = (
    "{% for tool in tools or [] %}[{{ tool.function.name }}]{% endfor %}"
    "{% for m in messages %}<|turn|>{{ m.role }} {{ m.thinking }}/{{ m.content }}"
    "{% for call in m.tool_calls or [] %}{{ call.function.name }}({{ call.function.arguments.x }})"
    "{% endfor %}<|stop|>{% endfor %}"
)
ASKED = {"role": "user", "content": "Hi"}
CALL = {"type": "function", "function": {"name": "lamp", "arguments": '{"x": 7}'}}
TURNS = {
    "OpenAI": {"content": None, "reasoning_content": "hm", "tool_calls": [CALL]},
    "in parts": {
        "content": [
            {"type": "thinking", "thinking": "hm"},
            {"type": "tool_use", "name": "lamp", "input": {"x": 7}},
        ]
    },
}


@pytest.fixture
def tokenizer(tmp_path):
    return chat_model(tmp_path)[1]


def documents(folder, *rows, name="a.jsonl"):
    (folder / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    if name.endswith("parquet"):
        pd.DataFrame(rows).to_parquet(folder / name)
    elif name.endswith("csv"):
        pd.DataFrame(rows).to_csv(folder / name)
    return list(Corpus(TextSettings(text=folder / name), quiet=True).documents("train"))


@pytest.mark.parametrize(
    ("form", "name"),
    [("OpenAI", "a.jsonl"), ("OpenAI", "a.parquet"), ("OpenAI", "a.csv"), ("in parts", "a.jsonl")],
)
def test_tools_calls_and_reasoning_reach_the_template(tokenizer, tmp_path, form, name):
    tokenizer.chat_template = WITH_TOOLS
    row = {"messages": [ASKED, {"role": "assistant", **TURNS[form]}]}
    row["tools"] = [{"type": "function", "function": {"name": "lamp"}}]
    (found,) = documents(tmp_path, row, name=name)
    wanted = "[lamp]<|turn|>user /Hi<|stop|><|turn|>assistant hm/lamp(7)<|stop|>"
    assert TextReader(tokenizer).text(found) == wanted


def test_what_a_template_cannot_write_is_never_an_empty_turn(tokenizer, tmp_path, capsys):
    turns = TURNS["OpenAI"], {"content": ""}, {"content": "Yes", "reasoning": "hm"}
    rows = ({"messages": [ASKED, {"role": "assistant", **turn}]} for turn in turns)
    call, empty, thought = documents(tmp_path, *rows)
    reader = TextReader(tokenizer)
    with pytest.raises(InputError, match=r"line 1: .* does not write tool calls"):
        reader.text(call)
    assert reader.text(empty) == "<|turn|>user\nHi<|stop|>"
    assert reader.text(thought).endswith("assistant\nYes<|stop|>")
    said = " ".join(capsys.readouterr().err.split())
    assert "assistant is empty" in said and "does not write reasoning" in said


def test_an_audit_counts_markers_and_written_special_tokens(tokenizer, tmp_path):
    (chat,) = documents(tmp_path, {"messages": [ASKED]})
    plain = chat._replace(text=f"a{tokenizer.eos_token}b", messages=())
    counts = Passages([chat, plain], tokenizer, length=16, causal=True, seed=0).counts
    assert counts[[tokenizer.eos_token_id, -2, -1]].tolist() == [1, 1, 1]


@pytest.mark.slow
def test_finetune_trains_on_chats_in_the_template(tokenizer, tmp_path):
    chats = [[{"role": "user", "content": line}] for line in lines()]
    documents(tmp_path, *({"messages": chat} for chat in chats))
    own = {"model": tmp_path / "model", "text": tmp_path / "a.jsonl", "examples": 10, "p": 0}
    finetune(FinetuneSettings(**SMALL | own), out=tmp_path / "out")
    first = tokenizer.apply_chat_template(chats[0])["input_ids"]
    assert stream(tmp_path / "out")[: len(first) + 1] == [*first, tokenizer.eos_token_id]
