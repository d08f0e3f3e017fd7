"""The training loss, which takes a few positions at a time, against the obvious one."""

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import AutoConfig, AutoModelForCausalLM

from dualprocess.common import tiles
from dualprocess.models import predictions, tiled_loss
from dualprocess.models.predictions import label_losses, mean_loss

VOCAB, SHAPE = 211, (3, 13)
SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "pad_token_id": 0}
SIZES |= {"intermediate_size": 24, "num_key_value_heads": 2, "head_dim": 8}
FAMILIES = {
    "llama": {"tie_word_embeddings": True},
    "gpt_neox": {"tie_word_embeddings": False},
    "gpt2": {},
    "phi": {},  # With a bias.
    "gemma2": {"final_logit_softcapping": 1.5},
    "cohere": {"logit_scale": 0.3},
    "granite": {"logits_scaling": 4.0},
    "bert": {"is_decoder": True},
    "mamba": {},
}


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr(tiles, "CPU_LOGITS", 0)
    for module in (tiled_loss, predictions):
        monkeypatch.setattr(module, "_FEWEST_POSITIONS", 5)


def model_of(family="llama"):
    config = AutoConfig.for_model(family, vocab_size=VOCAB, **SIZES, **FAMILIES[family])
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config).eval()
    for weights in model.get_output_embeddings().parameters():
        nn.init.normal_(weights)
    return model


def batch_of(ignored=0.1):
    draw = torch.Generator().manual_seed(0)
    ids, labels = torch.randint(1, VOCAB, (2, *SHAPE), generator=draw)
    labels[torch.rand(SHAPE, generator=draw) < ignored] = -100
    return {"input_ids": ids, "labels": labels}


def assert_like_the_obvious_loss(model, batch=None):
    batch = batch or batch_of()
    logits = model(batch["input_ids"], use_cache=False).logits
    obvious = cross_entropy(logits.flatten(0, 1), batch["labels"].flatten())
    trained = [weights for weights in model.parameters() if weights.requires_grad]
    ours, theirs = (
        (loss, torch.autograd.grad(3 * loss, trained, allow_unused=True))
        for loss in (mean_loss(model, batch), obvious)
    )
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)
    each = cross_entropy(logits.flatten(0, 1), batch["labels"].flatten(), reduction="none")
    with torch.no_grad():
        found = label_losses(model, batch)
    torch.testing.assert_close(found, each[batch["labels"].flatten() != -100], rtol=1e-4, atol=1e-4)


class Widest(TorchDispatchMode):
    """The most positions whose logits any one tensor has held."""

    positions = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        for made in tree_leaves(result):
            is_wide = isinstance(made, torch.Tensor) and made.shape[-1:] == (VOCAB,)
            if is_wide and made.is_contiguous():  # Not the table, transposed.
                self.positions = max(self.positions, made.numel() // VOCAB)
        return result


def widest(model):
    with Widest() as watch:
        mean_loss(model, batch_of()).backward()
    return watch.positions


def editing_logits(edit):
    model = model_of()
    model.lm_head.register_forward_hook(lambda _, given, logits: edit(logits))
    return model


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_gets_its_own_loss_and_gradients(family):
    assert_like_the_obvious_loss(model_of(family))


@pytest.mark.parametrize("family", FAMILIES)
def test_no_family_holds_more_logits_than_a_tile(family):
    assert widest(model_of(family)) == 5


def test_torchs_usual_product_gives_the_same(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    assert_like_the_obvious_loss(model_of("phi"))


def test_a_table_that_stays_in_cache_gives_the_same(monkeypatch):
    monkeypatch.setattr(tiles, "CPU_LOGITS", 16 * VOCAB)
    assert_like_the_obvious_loss(model_of())


def test_a_label_whose_share_rounds_to_zero_has_its_finite_loss():
    model, batch = model_of("gpt_neox"), batch_of()
    model.get_output_embeddings().weight.data *= 100
    obvious = cross_entropy(model(batch["input_ids"]).logits.mT, batch["labels"]).item()
    assert obvious > 200 and mean_loss(model, batch).item() == pytest.approx(obvious)


def test_with_few_labels():
    assert_like_the_obvious_loss(model_of(), batch_of(ignored=0.7))


@pytest.mark.parametrize("frozen", ["lm_head.weight", "lm_head", "model"])
def test_with_frozen_weights(frozen):
    model = model_of("phi")
    for name, weights in model.named_parameters():
        weights.requires_grad_(not name.startswith(frozen))
    assert_like_the_obvious_loss(model)


def banning_in_place(logits):
    logits.float()[..., 0] = -50
    return logits


@pytest.mark.parametrize(
    "edit",
    [
        banning_in_place,
        lambda logits: logits.mul_(2),
        lambda logits: logits * torch.linspace(0, 1, VOCAB),
        lambda logits: logits * torch.tanh(logits / 2),
        lambda logits: 1 / (logits * 0.1).exp(),
        lambda logits: torch.cat([logits, logits], dim=-1),
        lambda logits: torch.mul(input=logits, other=2),
        lambda logits: logits.to(torch.float64).cumsum(1).float() / 9,
    ],
)
def test_any_other_use_of_the_logits_gets_them_all(edit):
    assert_like_the_obvious_loss(editing_logits(edit))
    assert widest(editing_logits(edit)) == SHAPE[0] * SHAPE[1]


def test_an_output_layer_with_a_forward_of_its_own_keeps_it():
    class Normalised(nn.Linear):
        def forward(self, states):
            return states @ nn.functional.normalize(self.weight).T

    model = model_of()
    model.lm_head = Normalised(16, VOCAB, bias=False)
    assert_like_the_obvious_loss(model)


def test_without_gradients_none_is_computed(monkeypatch):
    model, batch = model_of(), batch_of()
    expected = mean_loss(model, batch).item()
    monkeypatch.setattr(torch.Tensor, "addmm_", None)
    with torch.no_grad():
        assert mean_loss(model, batch).item() == pytest.approx(expected)


def test_a_pass_that_fails_leaves_the_model_as_it_was():
    model, batch = model_of(), batch_of()
    with pytest.raises(IndexError):
        mean_loss(model, batch | {"input_ids": batch["input_ids"] + VOCAB})
    assert type(model(batch["input_ids"]).logits) is torch.Tensor
