"""Precision, memory and the choice of a GPU, none of which needs one."""

import subprocess
import sys
import weakref
from contextlib import nullcontext
from dataclasses import replace
from unittest.mock import Mock

import pytest
import torch

from dualprocess import InputError, TokenPrior
from dualprocess.common.devices import advising_on_memory, free_memory, resolve_device
from dualprocess.models.predictions import mean_loss
from dualprocess.studies import FinetuneSettings
from dualprocess.training import memory, starting
from dualprocess.training.plan import Stage
from dualprocess.training.trainer import check_launch
from tests.bare import finetune, pretrain
from tests.probing import tiny
from tests.training import toy


def with_large_logits(folder):
    """As in Pythia: every logit is near 1,000, where bf16's numbers are 4 or 8 apart."""
    model = tiny.model("gpt2", tie_word_embeddings=False).eval()
    model.transformer.ln_f.weight.data[0], model.transformer.ln_f.bias.data[0] = 0, 100
    model.lm_head.weight.data[:, 0] = 10.3
    model.save_pretrained(tiny.save(folder, "gpt2"))
    return model


def test_under_autocast_the_loss_comes_from_float32_logits(tmp_path):
    model, ids = with_large_logits(tmp_path), torch.arange(5, 29).view(2, 12)
    labels = model(ids).logits.argmax(-1)  # Rounding can only lose what sets these apart.
    batch = {"input_ids": ids, "labels": labels}
    right = mean_loss(model, batch).item()
    with torch.autocast("cpu", torch.bfloat16):
        ours, stock = mean_loss(model, batch).item(), model(ids).logits.float().flatten(0, 1)
        assert torch.is_autocast_enabled("cpu")
    assert ours == pytest.approx(right, abs=0.01)
    assert abs(torch.nn.functional.cross_entropy(stock, labels.flatten()) - right) > 0.01


def test_in_bfloat16_a_layer_with_large_outputs_keeps_its_gradient():
    """As in Pythia, keys share a large part, which attention ignores and bf16 cannot hold."""
    model, ids = tiny.model("gpt2", initializer_range=0.2).eval(), torch.arange(5, 29)
    model.transformer.h[0].attn.c_attn.bias.data.view(3, -1)[1] += 900
    batch = {"input_ids": ids.view(2, 12), "labels": ids.view(2, 12).roll(1)}
    stage = Stage(steps=range(1), lr=1, weight_decay=0, data=Mock(batch=lambda *_: batch))

    def gradient(arithmetic):
        with arithmetic():
            loss = mean_loss(model, batch)
        return torch.cat([one.flatten() for one in torch.autograd.grad(loss, model.parameters())])

    exact, guarded = gradient(nullcontext), gradient(stage.in_bfloat16(model, range(2)))
    autocast = gradient(replace(stage, is_new=True).in_bfloat16(model, range(2)))
    assert 0 < (guarded - exact).norm() / exact.norm() < 0.03
    assert (autocast - exact).norm() / exact.norm() > 0.1


@pytest.mark.slow
def test_in_bfloat16_a_step_that_changes_nothing_changes_no_metric(files, tmp_path, monkeypatch):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "bf16")
    with_large_logits(tmp_path / "start")
    own = toy.SMALL | {"steps": 1, "lr": 1e-12, "p": 0, "quiet": True}
    settings = FinetuneSettings(model=tmp_path / "start", text=files / "text.txt", **own)
    metrics = finetune(settings, out=tmp_path / "out").metrics.query("metric != 'train_loss'")
    before, after = (rows["value"].tolist() for _, rows in metrics.groupby("step"))
    assert after == pytest.approx(before, abs=1e-4)


@pytest.mark.slow
def test_fine_tuning_refuses_rows_that_swamp_and_takes_a_saved_prior(files, tmp_path):
    model = with_large_logits(tmp_path / "start")
    model.lm_head.weight.data[:, 0] = -1  # As in gpt2, every logit is now near -100.
    model.lm_head.weight.data[:, 1:] *= 100  # And it has opinions.
    model.transformer.wte.weight.data.copy_(model.lm_head.weight)
    model.lm_head.weight, model.config.tie_word_embeddings = model.transformer.wte.weight, True
    model.save_pretrained(tmp_path / "start")
    own = toy.SMALL | {"model": tmp_path / "start", "text": files / "text.txt", "quiet": True}
    with pytest.raises(InputError, match=r"would swamp .* leave out --reset-std"):
        finetune(FinetuneSettings(**own, reset_std="init"), out=tmp_path / "out")
    TokenPrior.fit(model).save(tmp_path / "prior")
    results = finetune(FinetuneSettings(**own, prior=tmp_path / "prior"), out=tmp_path / "out")
    assert set(results.runs["prior"]) == {str(tmp_path / "prior")}
    assert toy.last(results, "control")["unseen_loss"] < 50


@pytest.mark.slow
def test_the_first_model_is_gone_when_its_control_loads(files, tmp_path, monkeypatch):
    loaded, alive, load = [], [], starting.pretrained_model

    def watched(*arguments, **options):
        alive.extend(weights() is not None for weights in loaded)
        loaded.append(weakref.ref([*(model := load(*arguments, **options)).parameters()][-1]))
        return model

    monkeypatch.setattr(starting, "pretrained_model", watched)
    own = {"model": tiny.save(tmp_path / "start", "gpt2"), "text": files / "text.txt"}
    finetune(FinetuneSettings(**own, **toy.SMALL, quiet=True), out=tmp_path / "out")
    assert len(loaded) == 3 and not any(alive)  # The first is only checked.


def test_the_allocators_cache_counts_as_free(monkeypatch):
    figures = {"mem_get_info": (1, 99), "memory_reserved": 50, "memory_allocated": 20}
    for name, value in figures.items():
        monkeypatch.setattr(torch.cuda, name, lambda device, value=value: value)
    assert free_memory(torch.device("cuda:0")) == 31


def test_a_rank_opens_only_its_own_gpu(files, monkeypatch):
    opened, one = [], torch.zeros(1)
    monkeypatch.setenv("LOCAL_RANK", "3")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "set_device", opened.append)
    monkeypatch.setattr(torch, "zeros", lambda size, device: opened.append(device) or one)
    resolve_device("auto")
    assert set(opened) == {"cuda:3"}
    check_launch(toy.settings(files), torch.device("cuda:3"))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"batch": 2**20}, "raise --accumulate"),
        ({"new_tokens": "copy", "causal": True, "batch": 8, "length": 5_120}, "lower --length"),
    ],
)
def test_a_step_that_cannot_fit_is_refused_before_any(files, tmp_path, monkeypatch, changes, cause):
    monkeypatch.setattr(memory, "free_memory", lambda device: 10**9)
    monkeypatch.setattr(starting, "new_model", None)
    (tmp_path / "a.txt").write_text(" ".join(toy.lines(1_100)))
    settings = toy.settings(files, text=tmp_path / "a.txt", model_config=None, **changes)
    with pytest.raises(InputError, match=f"a step of .* takes over .*{cause}"):
        pretrain(settings, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_short_lines_fit_under_a_long_limit(files, monkeypatch):
    monkeypatch.setattr(memory, "free_memory", lambda device: 10**9)
    settings = toy.settings(files, "llama", new_tokens="copy", batch=8, length=5_120)
    memory.check_step(starting.new_config(settings), settings, torch.device("cpu"), [20, 30])


def test_autocast_adds_two_bytes_for_each_frozen_weight(files, monkeypatch):
    model, settings, cpu = tiny.model("gpt2"), toy.settings(files), torch.device("cpu")
    monkeypatch.setattr(memory, "free_memory", lambda device: 2 * model.num_parameters() - 1)
    monkeypatch.setattr(memory, "check_step", lambda *_, **__: None)
    memory.check_memory(model, cpu, 0, step=settings)
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "bf16")
    with pytest.raises(InputError, match="weights takes over"):
        memory.check_memory(model, cpu, 0, step=settings)


@pytest.mark.parametrize("family", ["bert", "gpt2", "llama"])
def test_a_step_that_fits_is_never_refused(files, monkeypatch, family):
    model, saved, ids = tiny.model(family).train(), {}, torch.ones(4, 12, dtype=torch.long)

    def note(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        model.base_model(ids)
    for weights in model.parameters():
        saved.pop(weights.data_ptr(), None)
    used = sum(storage.nbytes() for storage in saved.values())
    monkeypatch.setattr(memory, "free_memory", lambda device: used)
    memory.check_step(model.config, toy.settings(files), torch.device("cpu"))
    with pytest.raises(InputError, match="a step of 24 sequences"):
        memory.check_step(model.config, toy.settings(files, batch=24), torch.device("cpu"))


def test_only_a_lack_of_memory_becomes_advice():
    with pytest.raises(InputError, match="out of memory; use less"), advising_on_memory("use less"):
        torch.empty(2**60, dtype=torch.uint8)
    with pytest.raises(RuntimeError, match="size"), advising_on_memory("use less"):
        torch.zeros(2) + torch.zeros(3)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a limit on addresses")
def test_after_running_out_of_memory_a_smaller_batch_is_taken(tmp_path):
    (tmp_path / "a.txt").write_text("\n".join(toy.lines(40_000)))
    script = """if True:
        import resource, psutil, transformers.trainer, dualprocess.training.study
        from dualprocess.cli import main
        limit = psutil.Process().memory_info().vms + 1_500_000_000
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        flags = "pretrain --text a.txt --symbols --length 512 --steps 1 --eval-size 1 --device cpu"
        print("statuses", *[main([*flags.split(), "--batch", size]) for size in ("400", "1")])
    """
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert b"statuses 2 0" in done.stdout, done.stderr.decode()
    assert b"raise --accumulate" in done.stderr and b"Traceback" not in done.stderr
