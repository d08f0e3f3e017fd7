"""What an adapted model keeps: its old rows, its chat, its precision, and ids that load again."""

import copy
import json
import math

import numpy as np
import pandas as pd
import pytest
import torch
import transformers as hf
from safetensors.torch import load_file

from dualprocess import InputError, TokenPrior, replace_vocabulary
from dualprocess.adapting.examining import Examiner, TextScore
from dualprocess.adapting.spellings import Vocabulary
from dualprocess.cli import main
from dualprocess.models.loading import signature
from dualprocess.models.tokenizer_files import save_tokenizer
from dualprocess.results import token_files
from dualprocess.results.writer import ResultsWriter
from dualprocess.studies import AdaptSettings
from tests.adapting.chat_models import (
    CHAT,
    MARKERS,
    SHAPE,
    SMALL,
    TEMPLATE,
    chat_model,
    lines,
    settings,
    stream,
)
from tests.bare import adapt
from tests.forgetting.tokenizer_families import ids_of, trained
from tests.training import toy
from tests.training.stops import contents, interrupt, stopping


def changed_rows(folder):
    before, after = (load_file(at / "model/model.safetensors") for at in (folder, folder / "out"))
    moved = [(after[name][: len(old)] != old).view(len(old), -1) for name, old in before.items()]
    return sorted({at for rows in moved for at in rows.any(1).nonzero()[:, 0].tolist()})


@pytest.mark.slow
def test_by_default_tokens_are_added_and_the_terminal_compares(tmp_path, capsys):
    _, old = chat_model(tmp_path)
    flags = [f"--{name}={SMALL[name]}" for name in ("steps", "batch", "length", "evals")]
    line = ["adapt", f"{tmp_path}/model", f"--text={tmp_path}/text.txt", f"--out={tmp_path}/out"]
    assert main([*line, *flags, "--eval-size=8"]) == 0
    new = hf.AutoTokenizer.from_pretrained(tmp_path / "out/model")
    assert new.get_vocab().items() > old.get_vocab().items()
    assert len(ids_of(new, " ".join(lines()))) < 0.91 * len(ids_of(old, " ".join(lines())))
    assert not changed_rows(tmp_path)
    for shown in (capsys.readouterr().out, (tmp_path / "out/report.html").read_text("utf-8")):
        for words in ("better", "new text", "old language", "New tokens copied", "capital of"):
            assert words in " ".join(shown.split())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("qwen2", {"extend": 5}),
        ("qwen2", {"vocab": 300}),
        ("qwen2", {"tokenizer": "ours"}),
        ("llama", {"tokenizer": "XLMRoberta"}),
    ],
)
def test_chat_survives_and_the_model_loads_as_it_was_trained(tmp_path, family, changes):
    chat_model(tmp_path, family)
    if other := changes.get("tokenizer"):
        trained(other).save_pretrained(tmp_path / "other")
        changes = {"tokenizer": tmp_path / "other"}
    adapt(settings(tmp_path, **changes), out=tmp_path / "out")
    model = hf.AutoModelForCausalLM.from_pretrained(tmp_path / "out/model")
    new = hf.AutoTokenizer.from_pretrained(tmp_path / "out/model")
    turn, stop = new.convert_tokens_to_ids(MARKERS)
    ids = new.apply_chat_template(CHAT)["input_ids"]
    assert (ids[0], ids[-1]) == (turn, stop) and (other or "user\nHaus 12," in new.decode(ids))
    generation = model.generation_config
    assert set(generation.eos_token_id) == {new.eos_token_id, stop}
    assert generation.do_sample and generation.top_p == 0.8
    assert {one.dtype for one in toy.weights(tmp_path / "out").values()} == {torch.bfloat16}
    first = ids_of(new, lines()[0])
    assert stream(tmp_path / "out")[: len(first)] == first


@pytest.mark.slow
def test_chats_are_trained_in_the_template_with_a_new_end_token(tmp_path):
    _, old = chat_model(tmp_path)
    new = copy.deepcopy(old)
    new.add_special_tokens({"eos_token": "<|done|>"})
    new.chat_template = TEMPLATE + "{{ eos_token }}"
    new.save_pretrained(tmp_path / "new")
    chats = [[{"role": "user", "content": line}] for line in lines()]
    file = tmp_path / "chats.jsonl"
    file.write_text("\n".join(json.dumps({"messages": chat}) for chat in chats))
    flags = {"tokenizer": tmp_path / "new", "steps": 12}
    results = adapt(settings(tmp_path, text=file, **flags), out=tmp_path / "out")
    first = [at for chat in chats[:2] for at in new.apply_chat_template(chat)["input_ids"]]
    assert stream(tmp_path / "out")[: len(first)] == first
    model = hf.AutoModelForCausalLM.from_pretrained(tmp_path / "out/model")
    assert model.config.eos_token_id == new.eos_token_id
    assert model.generation_config.eos_token_id == [new.eos_token_id, 0, len(old) - 1]
    start, end = results.metrics.query("metric == 'bits_per_byte'")["value"]
    assert end < start and not model.lm_head.weight[-1].equal(model.lm_head.weight[0])


def audit(folder, tokenizer, flagged, digest):
    """`flagged` gives what the prompts said of each undertrained token."""
    table = pd.DataFrame({"id": range(len(tokenizer)), "token": "a", "score": 0.0})
    table["kind"] = [
        "special" if at in tokenizer.added_tokens_decoder else "ordinary" for at in table["id"]
    ]
    table["verified"] = table["id"].map(flagged).astype("Int64")
    table = table.assign(undertrained=table["id"].isin(flagged), keep=True)
    with ResultsWriter(folder, kind="tokens", settings={}, device="cpu") as writer:
        token_files.write_tokens(folder, table)
        writer.write_note("tokens", {"table": {"source": "model", "weights_digest": digest}})
    return folder


@pytest.mark.slow
def test_undertrained_rows_and_markers_restart_unless_cleared(tmp_path):
    model, tokenizer = chat_model(tmp_path)
    failed, cleared, turn, stop = tokenizer.convert_tokens_to_ids(["Ġzebra", "Ġlamp", *MARKERS])
    model.get_input_embeddings().weight.data[[turn, stop]] = 0
    model.save_pretrained(tmp_path / "model")
    flagged = {failed: 1, cleared: 0, turn: None, stop: None}
    other = audit(tmp_path / "other", tokenizer, flagged, "0123")
    with pytest.raises(InputError, match="has other weights"):
        adapt(settings(tmp_path, undertrained=other), out=tmp_path / "out")
    found = audit(tmp_path / "found", tokenizer, flagged, signature(tmp_path / "model"))
    adapt(settings(tmp_path, undertrained=found), out=tmp_path / "out")
    assert changed_rows(tmp_path) == [failed, turn, stop]
    note = json.loads((tmp_path / "out/data/samples-pieces.json").read_text())
    assert [one["token"] for one in note["restarted"]] == [" zebra", *MARKERS]


@pytest.mark.slow
def test_without_text_undertrained_rows_are_drawn_from_the_prior(tmp_path):
    model, tokenizer = chat_model(tmp_path)
    failed = tokenizer.convert_tokens_to_ids("Ġzebra")
    found = audit(tmp_path / "found", tokenizer, {failed: 1}, signature(tmp_path / "model"))
    given = AdaptSettings(models=tmp_path / "model", undertrained=found, eval_size=8, quiet=True)
    adapt(given, out=tmp_path / "out")
    assert changed_rows(tmp_path) == [failed]
    TokenPrior.fit(model, tokenizer).redraw(model, [failed])
    saved = toy.weights(tmp_path / "out")
    assert all(saved[name].equal(weights) for name, weights in model.named_parameters())
    assert "std" not in json.loads((tmp_path / "out/model/config.json").read_text())["dualprocess"]
    with pytest.raises(InputError, match="--steps needs --text"):
        AdaptSettings(models="a", undertrained=found, steps=9)


@pytest.mark.slow
def test_the_best_step_is_saved_and_a_stopped_run_ends_the_same(tmp_path):
    chat_model(tmp_path, tie_word_embeddings=True)
    wild = settings(tmp_path, lr=30.0, rows="pieces", checkpoint_seconds=0)
    assert adapt(wild, out=tmp_path / "whole").runs["best_step"].tolist() == [0]
    rows = toy.weights(tmp_path / "whole")["model.embed_tokens.weight"]
    assert rows.abs().max() < 0.2
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stopping(patch, interrupt, 2)
        adapt(wild, out=tmp_path / "out")
    adapt(wild, out=tmp_path / "out")
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")


@pytest.mark.slow
def test_held_out_words_make_no_token_and_unknown_symbols_are_paid_for(tmp_path):
    chat_model(tmp_path)
    (tmp_path / "text.txt").write_text("\n".join([*lines(), "quiqui " * 40]), "utf-8")
    adapt(settings(tmp_path, extend=40), out=tmp_path / "out")
    assert "qu" not in "".join(hf.AutoTokenizer.from_pretrained(tmp_path / "out/model").vocab)
    small = toy.last(adapt(settings(tmp_path, symbols=True, vocab=8), out=tmp_path / "small"))
    assert small["bits_per_byte"] > small["original_bits_per_byte"]


def test_passages_are_scored_as_transformers_scores_them(tmp_path):
    model, tokenizer = chat_model(tmp_path)
    texts, nats = ["the Haus für", "a cat"], 0.0
    for text in texts:
        ids = torch.tensor([[0, *ids_of(tokenizer, text)]])
        nats += model.float()(ids, labels=ids).loss.item() * (ids.numel() - 1)
    found = Examiner(model, Vocabulary(tokenizer)).score(texts)
    assert found.bits_per_byte == pytest.approx(nats / math.log(2) / 18, 1e-5)


def test_the_error_of_a_gap_is_that_over_resampled_passages():
    draw = np.random.default_rng(0)
    sizes = draw.integers(20, 200, 300)
    one, other = (TextScore(sizes * draw.normal(at, 0.1, 300), sizes, 1) for at in (1.5, 1.0))
    chosen = draw.integers(0, 300, (2_000, 300))
    gaps = (one.nats - other.nats)[chosen].sum(1) / sizes[chosen].sum(1) / math.log(2)
    assert one.error_of_gap(other) == pytest.approx(gaps.std(), rel=0.06)


def test_a_tokenizer_that_loads_otherwise_is_noticed(tmp_path):
    chat_model(tmp_path, "qwen2")
    published = {"vocab.txt": tmp_path / "text.txt"}
    with pytest.raises(InputError, match="other ids than training"):
        save_tokenizer(trained("ours"), tmp_path / "model", published)


def test_generation_stops_at_a_new_end_token_and_the_old_ones(tmp_path):
    model, old = chat_model(tmp_path)
    new = copy.deepcopy(old)
    new.add_special_tokens({"eos_token": "<|done|>"})
    replace_vocabulary(model, old, new)
    assert model.config.eos_token_id == new.eos_token_id
    assert model.generation_config.eos_token_id == [len(old), 0, len(old) - 1]


@pytest.mark.slow
def test_a_multimodal_model_keeps_its_tower_and_processor_or_is_refused(tmp_path):
    _, tokenizer = chat_model(tmp_path)
    text = SHAPE | {"vocab_size": len(tokenizer), "head_dim": 8}
    vision = {name: SHAPE[name] for name in list(SHAPE)[:4]} | {"image_size": 8, "patch_size": 4}
    config = hf.Gemma3Config(text_config=text, vision_config=vision, mm_tokens_per_image=1)
    hf.Gemma3ForConditionalGeneration(config).save_pretrained(tmp_path / "model")
    (tmp_path / "model/preprocessor_config.json").write_text("{}")
    with pytest.raises(InputError, match="multimodal"):
        adapt(settings(tmp_path, vocab=300), out=tmp_path / "out")
    adapt(settings(tmp_path), out=tmp_path / "out")
    assert not changed_rows(tmp_path) and any("vision" in name for name in toy.weights(tmp_path))
    assert (tmp_path / "out/model/preprocessor_config.json").read_text() == "{}"
