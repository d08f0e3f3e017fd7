"""The loss of new rows against an obvious reference, and what a drill asks."""

import pytest
import torch
from torch.nn.functional import cross_entropy

from dualprocess import extend_tokenizer, replace_vocabulary
from dualprocess.adapting import frozen, new_rows
from dualprocess.adapting.replacing import Change
from dualprocess.adapting.settings import completed
from dualprocess.adapting.spellings import Vocabulary
from dualprocess.common.labels import IGNORED
from dualprocess.studies import AdaptSettings
from dualprocess.training.data.batches import Sequences
from tests.training import toy
from tests.training.families import model_of


def prepared(folder, family, **changes):
    model, old = model_of(family, **changes)
    rows, new = len(old), extend_tokenizer(old, toy.lines(), 6)
    replace_vocabulary(model, old, new)
    settings = AdaptSettings(models="m", text=toy.write(folder) / "text.txt", length=20, batch=4)
    settings = completed(settings)
    data = Sequences(toy.tokens_of(settings, folder / "out", new), settings, causal=True)
    change = Change(Vocabulary(old), Vocabulary(new), rows)
    stage = new_rows.NewRowStage(
        steps=range(1),
        lr=0.0,
        weight_decay=0.0,
        data=data,
        settings=settings,
        pieces=change.pieces(change.fresh),
        precision=torch.float32,
    )
    stage.prepare(model, [list(range(10, 20))], 40)
    return model, stage


def reference_loss(model, stage, batch):
    """With whole tables and all the logits."""
    found = model(batch["input_ids"], output_hidden_states=True)
    losses = cross_entropy(found.logits.transpose(1, 2), batch["labels"], reduction="none")
    total = losses[:3].sum() + (losses[3] - 0.7).relu().sum()
    for row in range(3):
        for place in range(1, 20):
            said = batch["input_ids"][row, : place + 1].tolist()
            old = torch.tensor([[piece for at in said for piece in stage.pieces.get(at, [at])]])
            if old.numel() <= 40:
                wanted = model(old, output_hidden_states=True).hidden_states[-1][0, -1].detach()
                error = (found.hidden_states[-1][row, place] - wanted).square().mean()
                total = total + 3 * error / stage._variance
    shares = model(torch.arange(10, 20)[None]).logits[0, 1:].softmax(1)
    return total / 80 - (1 - shares[:, list(stage.pieces)].sum(1)).log().mean()


@pytest.mark.parametrize(
    ("family", "changes"),
    [("gpt_neox", {}), ("gpt2", {}), ("gemma3_text", {"final_logit_softcapping": 0.5})],
)
def test_the_loss_and_its_gradient_are_those_of_whole_tables(tmp_path, family, changes):
    model, stage = prepared(tmp_path, family, **changes)
    batch, ids = stage.batch(0, range(4)), list(stage.pieces)
    wanted = reference_loss(model, stage, batch)
    tables = dict.fromkeys(
        [model.get_input_embeddings().weight, model.get_output_embeddings().weight]
    )
    gradients = torch.autograd.grad(wanted, list(tables))
    for table in tables:
        table.requires_grad_(False)
    (found := stage.loss(model, batch)).backward()
    assert found.item() == pytest.approx(wanted.item(), 1e-5)
    for change, gradient in zip(model.new_rows, gradients, strict=True):
        torch.testing.assert_close(
            change.each.grad, gradient[ids] @ change.basis.T, rtol=1e-3, atol=1e-6
        )
    halves = [stage.loss(model, stage.batch(0, part)) for part in (range(3), range(3, 4))]
    assert (0.75 * halves[0] + 0.25 * halves[1]).item() == pytest.approx(wanted.item(), 1e-5)


def test_a_drill_asks_only_for_new_tokens_that_it_has_shown(tmp_path):
    _, stage = prepared(tmp_path, "gpt2")
    asked = set()
    for step in range(40):
        batch = stage.batch(step, range(4))
        assert batch["is_drill"].tolist() == [False, False, False, True]
        ids = batch["input_ids"][3].tolist()
        for place, label in enumerate(batch["labels"][3].tolist()):
            if label != IGNORED:
                assert label == ids[place + 1] and label in ids[: place + 1]
                asked.add(label)
    assert asked == set(stage.pieces)


@pytest.mark.parametrize("bfloat16", [False, True])
def test_quick_products_are_near_torchs(bfloat16):
    torch.manual_seed(0)
    layers = torch.nn.Sequential(*(torch.nn.Linear(512, 512) for _ in range(3))).requires_grad_(
        False
    )
    layers[1].bias += 500  # In bf16 its outputs would lose all that the input adds.
    layers[2].weight += 0.05
    x, centre = torch.randn(140, 512, requires_grad=True), torch.full((512,), 500.0)
    quick = frozen.FrozenLinears(layers[:2], lambda: layers[:2](x), bfloat16=bfloat16)
    old = frozen.OldLogits(layers[2], torch.tensor([7]), centre, bfloat16=bfloat16)
    with quick:
        found = old.total(layers[:2](x), ())
    wanted = layers(x).index_fill(1, torch.tensor([7]), -torch.inf).logsumexp(1)
    torch.testing.assert_close(found, wanted, rtol=0, atol=0.05)
    gradients = [torch.autograd.grad(one.sum(), x)[0] for one in (found, wanted)]
    torch.testing.assert_close(*gradients, rtol=0, atol=0.02 * float(gradients[1].abs().max()))
