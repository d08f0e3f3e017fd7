import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn, optim
from torch.utils.data import DataLoader
from transformers import DataCollatorWithFlattening

from dualprocess import InputError, Monitor
from tests.forgetting.models import FAMILIES, VOCAB, Plain, batch, changed, drawn, tiny, weights

HEAD = list(range(10))


def labelled(*steps):
    return [{"input_ids": batch(step), "labels": batch(step + 100)} for step in steps]


def predict(model, ids):
    return model.logits(ids), ids.roll(1, 1)


@pytest.mark.parametrize("family", FAMILIES)
def test_losses_are_the_models_own(family):
    model = tiny(family, initializer_range=0.5)
    (held_out,) = labelled(0)
    held_out["labels"][:, 2] = -100
    if family == "t5":
        held_out["decoder_input_ids"] = batch(1)
    halves = [{key: value[part] for key, value in held_out.items()} for part in ([0], [1, 2, 3])]
    replace = list(range(20, VOCAB))
    measured = Monitor(model, halves, head=HEAD, replace=replace, std=0.7).measure()

    def own_loss(ids):
        scored = torch.isin(held_out["labels"], torch.tensor(ids))
        labels = held_out["labels"].masked_fill(~scored, -100)
        return model.eval()(**{**held_out, "labels": labels}).loss.item()

    sets = {"loss": range(VOCAB), "head_loss": HEAD, "tail_loss": range(10, VOCAB)}
    expected = {name: own_loss(ids) for name, ids in sets.items()}
    for layer, stream in [
        (model.get_output_embeddings(), "monitor/0/output"),
        (model.get_input_embeddings(), "monitor/0"),
    ]:
        layer.weight.data[replace] = drawn(0, std=0.7, stream=stream)[replace]
    expected |= {"replaced_loss": own_loss(range(VOCAB)), "unseen_loss": own_loss(replace)}
    assert measured == pytest.approx(expected, rel=1e-5)
    assert len({round(value, 3) for value in measured.values()}) == 5


def test_tells_copying_from_memorising():
    """A tied model that copies its input needs no particular vectors; a lookup table does."""

    def measure(tied):
        model = Plain(tied=tied, width=64)
        model.head.weight.data.copy_(model.table.weight)
        copy = lambda model, ids: (model.head(model.table(ids)), ids)  # noqa: E731
        return Monitor(model, [batch(0)], head=HEAD, std=1.0, predict=copy).measure()

    copying, memorising = measure(tied=True), measure(tied=False)
    assert copying["tail_loss"] < 0.01 and memorising["tail_loss"] < 0.01
    assert copying["unseen_loss"] < 0.01 and memorising["unseen_loss"] > 5


def test_causal_batches_need_no_labels_and_padding_is_not_scored():
    ids, mask = batch(0), torch.ones_like(batch(0))
    mask[:, 4:] = 0
    padded = Monitor(tiny("gpt2"), {"input_ids": ids, "attention_mask": mask}, head=[], std=1.0)
    short = Monitor(tiny("gpt2"), {"input_ids": ids[:, :4], "labels": ids[:, :4]}, head=[], std=1.0)
    assert padded.measure() == pytest.approx(short.measure())
    assert "head_loss" not in padded.measure()


@pytest.mark.parametrize("family", ["llama", "gpt2"])
@pytest.mark.parametrize("marks", ["position_ids", "seq_idx", "flash_attn_kwargs"])
@pytest.mark.parametrize("with_labels", [True, False])
def test_padding_free_examples_are_scored_apart(family, marks, with_labels):
    model = tiny(family, initializer_range=0.5)
    examples = [row[:size] for row, size in zip(batch(0), (3, 6, 1, 4), strict=True)]
    collate = DataCollatorWithFlattening(**{"return_position_ids": False, f"return_{marks}": True})
    flat = collate([{"input_ids": ids.tolist()} for ids in examples])
    if not with_labels:
        del flat["labels"]
    apart = [{"input_ids": ids[None]} for ids in examples]
    expected = Monitor(model, apart, head=HEAD, std=1.0).measure()
    assert Monitor(model, [flat], head=HEAD, std=1.0).measure() == pytest.approx(expected)


def test_virtual_tokens_are_not_scored():
    model, ids = tiny("llama", initializer_range=0.5), batch(0)
    prompted = torch.cat([batch(1)[:, :2], ids], 1)
    expected = model(prompted, labels=prompted.index_fill(1, torch.arange(3), -100)).loss.item()
    model.active_peft_config = SimpleNamespace(num_virtual_tokens=2)
    model.register_forward_pre_hook(
        lambda *_: ((), {"input_ids": prompted, "return_dict": True}), with_kwargs=True
    )
    measured = Monitor(model, [{"input_ids": ids}], head=HEAD, std=1.0).measure()
    assert measured["loss"] == pytest.approx(expected)


def test_leaves_the_run_unchanged():
    def collate(examples):
        random.random(), np.random.random()
        return torch.utils.data.default_collate(examples)

    def run(monitored):
        model = tiny("bert")
        random.seed(0), np.random.seed(0)
        model.bert.encoder.eval()
        optimizer = optim.AdamW(model.parameters())
        examples = [{"input_ids": ids, "labels": ids} for ids in batch(9)]
        loader = DataLoader(examples, batch_size=2, shuffle=True, collate_fn=collate)
        monitor = Monitor(model, loader, head=HEAD, std="init") if monitored else None
        for held_out in labelled(0, 1, 2):
            model(**held_out).loss.backward()
            if monitor:
                assert monitor.measure() == monitor.measure()
            optimizer.step()
            optimizer.zero_grad()
        modes = [module.training for module in model.modules()]
        return model, modes, random.random(), np.random.random(), torch.rand(1).item()

    (plain, *expected), (monitored, *actual) = run(False), run(True)
    assert actual == expected
    assert not changed(monitored, weights(plain))


def test_restores_the_model_after_an_exception():
    model = Plain()
    before = weights(model)

    def fail_once_replaced(model, ids):
        if changed(model, before):
            raise MemoryError
        return predict(model, ids)

    with pytest.raises(MemoryError):
        Monitor(model, [batch(0)], head=HEAD, std=1.0, predict=fail_once_replaced).measure()
    assert model.training and not changed(model, before)


@pytest.mark.parametrize(
    ("family", "batches", "options", "cause"),
    [
        ("bert", labelled(0), {"head": [VOCAB]}, "head holds id 37"),
        ("bert", labelled(0), {"replace": [99]}, "replace holds id 99"),
        ("bert", [], {}, "at least one held-out batch"),
        ("bert", None, {}, "iterable of batches"),
        ("bert", [batch(0)], {}, "mapping with input_ids"),
        ("bert", [{"input_ids": [1, 2]}], {}, "pass a data loader"),
        ("bert", [{"input_ids": batch(0)}], {}, "need labels"),
        ("bert", [{"input_ids": batch(0), "labels": batch(0) * 0 - 100}], {}, "no label to score"),
        ("bert", [{"input_ids": batch(0), "labels": batch(0)[:, 0]}], {}, "do not go with labels"),
        (None, labelled(0), {}, "pass predict"),
    ],
)
def test_bad_input(family, batches, options, cause):
    model = tiny(family) if family else nn.Embedding(VOCAB, 2)
    with pytest.raises(InputError, match=cause):
        Monitor(model, batches, **{"head": HEAD, "std": 1.0, **options}).measure()


@pytest.mark.parametrize("family", ["gpt2", "llama"])
@pytest.mark.parametrize("has_labels", [False, True])
def test_padding_on_the_left_changes_no_loss(family, has_labels):
    model, ids = tiny(family, initializer_range=0.5), batch(0)
    mask = torch.arange(ids.shape[1]) >= torch.arange(len(ids))[:, None]
    together = {"input_ids": ids * mask, "attention_mask": mask.long()}
    if has_labels:
        together["labels"] = ids.where(mask, -100)
    apart = [{"input_ids": row[None, start:]} for start, row in enumerate(ids)]
    expected = Monitor(model, apart, head=HEAD, std=0.5).measure()
    assert Monitor(model, [together], head=HEAD, std=0.5).measure() == pytest.approx(expected)
