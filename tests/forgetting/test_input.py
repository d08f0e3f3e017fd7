"""Errors, nearly all before the first step."""

import pytest
import torch
from torch import nn, optim

from dualprocess import Forgetting, InputError, ProbabilisticForgetting
from tests.forgetting.models import VOCAB, Plain, batch, changed, tiny, weights


def make(model=None, optimizer=None, **options):
    model = Plain() if model is None else model
    optimizer = optim.AdamW(model.parameters()) if optimizer is None else optimizer
    return Forgetting(model, optimizer, **{"every": 10, "std": 1.0, **options})


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"every": 0}, "every must be"),
        *[({"std": bad}, "std must be") for bad in (0, -1, float("nan"), "initial", None, True)],
        ({"keep": [VOCAB]}, f"id {VOCAB}, which is out of range: table.weight has {VOCAB} rows"),
        ({"keep": [-1]}, "id -1, which is out of range"),
        ({"keep": [1.5]}, "each id in keep"),
        ({"keep": ["the"]}, "each id in keep"),
        ({"keep": torch.ones(5, dtype=torch.bool)}, "a mask of 5 places"),
        ({"keep": [True, 2]}, "each id in keep"),
        ({"std": {}}, "no scale for"),
        ({"wipe_pretrained": 1}, "wipe_pretrained must be"),
        ({"keep": 5}, "collection of token ids"),
        ({"keep": {"hidden": [1]}}, r"keep names \['hidden.weight'\]"),
        ({"tables": []}, "tables must hold"),
        ({"tables": [3]}, "tables must hold"),
        ({"tables": "tabel"}, r"no table named 'tabel' found.*\['table'\]"),
        ({"tables": "head.bias"}, "not a table"),
        ({"tables": nn.Embedding(3, 3)}, "not a parameter of the model"),
        ({"reset_bias": "no"}, "reset_bias must be"),
        ({"seed": 0.5}, "seed must be"),
        ({"table_lr": 0.1}, "table_lr must be a function"),
        ({"table_lr": lambda age: 5 - age}, r"table_lr\(9\) must be"),
        ({"optimizer": "adamw"}, "optimizer must be"),
        ({"model": nn.Linear(2, 2)}, "no embedding table found in Linear"),
        (
            {"model": nn.Sequential(Plain(), Plain())},
            r"several.*'0.table.weight', '1.table.weight'",
        ),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(InputError, match=cause):
        make(**options)


@pytest.mark.parametrize("step", [-1, 1.0, None])
def test_bad_step(step):
    with pytest.raises(InputError, match="step must be"):
        make().before_step(step)


def test_swapped_arguments():
    model = Plain()
    with pytest.raises(InputError, match=r"model must be a torch\.nn\.Module, not SGD"):
        make(optim.SGD(model.parameters()), model)


def test_teacher_and_student_are_not_guessed_between():
    pair = nn.ModuleDict({"teacher": tiny("gpt2"), "student": tiny("llama")})
    with pytest.raises(InputError, match="several embedding tables"):
        make(pair)
    before = weights(pair)
    make(pair, tables="student.model.embed_tokens", std="init").before_step(10)
    assert changed(pair, before) == {"student.model.embed_tokens.weight", "student.lm_head.weight"}


def test_init_is_not_guessed_for_a_custom_scale():
    model = Plain()
    nn.init.normal_(model.table.weight, std=0.02)
    with pytest.raises(InputError, match=r'std="init" is unknown.*scale 0\.0'):
        make(model, std="init")


def test_quantized_and_unloaded_tables():
    model = Plain(tied=False)
    model.table.weight = nn.Parameter(torch.zeros(4, 4, dtype=torch.int8), requires_grad=False)
    with pytest.raises(InputError, match="quantized"):
        make(model)
    forgetting = make(Plain(tied=False).to("meta"))  # It may yet be loaded.
    with pytest.raises(InputError, match="meta device"):
        forgetting.before_step(0)


def test_deepspeed_is_refused_by_name_wherever_it_shows():
    engine = type("Engine", (nn.Sequential,), {"__module__": "deepspeed.runtime.engine"})
    zero = type("FP16_Optimizer", (), {"__module__": "deepspeed.runtime.fp16.fused_optimizer"})
    wrapper = type("DeepSpeedOptimizerWrapper", (), {"__module__": "accelerate.utils.deepspeed"})
    marked = Plain()
    marked.table.weight.ds_id = 0
    for model, optimizer in [
        (engine(Plain()), None),
        (None, zero()),
        (None, wrapper()),
        (marked, None),
    ]:
        with pytest.raises(InputError, match="DeepSpeed is not supported"):
            make(model, optimizer)


def test_deepspeed_that_arrives_later_is_refused_at_the_first_step():
    model = Plain()
    forgetting = make(model)
    model.table.weight._hp_mapping = None
    with pytest.raises(InputError, match="DeepSpeed"):
        forgetting.before_step(0)


def test_master_weights_are_refused():
    model = Plain().bfloat16()
    masters = optim.AdamW([p.detach().float().requires_grad_() for p in model.parameters()])
    in_state, flagged = optim.AdamW(model.parameters()), optim.AdamW(model.parameters())
    in_state.state[model.table.weight]["master_param"] = model.table.weight.float()
    flagged.master_weights = True
    for optimizer in (masters, in_state, flagged):
        with pytest.raises(InputError, match="AdamW with master weights"):
            make(model, optimizer)


def frozen():
    model = Plain()
    model.table.requires_grad_(False)
    return model


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"until": 10}, "never fires: its first reset would be at step 10"),
        ({"start": 25, "until": 30}, "never fires"),
        ({"model": frozen()}, "table.weight is frozen"),
        ({"optimizer": optim.SGD(Plain().parameters())}, "table.weight is in no optimizer"),
        ({"keep": range(VOCAB)}, "nothing would ever be reset"),
    ],
)
def test_forgetting_that_cannot_work_is_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        make(**options)


def test_a_table_that_is_frozen_later_is_refused_untouched():
    model = Plain()
    forgetting, before = make(model, until=11), weights(model)
    forgetting.before_step(0)
    model.table.requires_grad_(False)
    with pytest.raises(InputError, match="frozen"):
        forgetting.before_step(10)
    assert not changed(model, before)


@pytest.mark.parametrize("kind", ["reset", "swap"])
def test_a_step_count_that_begins_again_in_each_epoch_is_refused(kind):
    forgetting, swap = make(every=3), ProbabilisticForgetting(Plain(), std=1.0)
    with pytest.raises(InputError, match=r"backwards, from 2 to 0.*epoch \* len\(loader\)"):
        for step in [0, 1, 1, 2, 0]:
            if kind == "reset":
                forgetting.before_step(step)
            else:
                with swap(batch(step), step):
                    pass
