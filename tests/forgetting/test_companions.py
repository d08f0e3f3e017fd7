"""Whatever a token id indexes is edited or named, and nothing else is."""

import random
from collections import defaultdict

import pytest
import torch
from torch import nn

from dualprocess import Forgetting, InputError, Monitor, ProbabilisticForgetting
from dualprocess.forgetting.tables.targets import Tables
from tests.forgetting.models import VOCAB, WIDTH, Decoder, Plain, batch, changed, tiny, weights

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning:tests", "error::UserWarning:dualprocess", "ignore:.*untied head"
)
PER_LAYER = "model.embed_tokens_per_layer.weight"


def reset(model, **options):
    """Reset once, and return the names of the parameters that changed."""
    for parameter in model.parameters():
        nn.init.normal_(parameter)
    before = weights(model)
    Forgetting(model, torch.optim.SGD(model.parameters()), every=1, std=1, **options).before_step(1)
    return changed(model, before)


def module(forward, **parts):
    """A table called `wte`, the given parts, and a forward method."""
    model = type("Model", (nn.Module,), {"forward": forward})()
    for name, part in {"wte": nn.Embedding(VOCAB, WIDTH), **parts}.items():
        setattr(model, name, nn.Parameter(part) if isinstance(part, torch.Tensor) else part)
    return model


@pytest.mark.parametrize("rows", [VOCAB, VOCAB - 3])
def test_per_layer_table_is_reset(rows):
    model = tiny("gemma4", vocab_size_per_layer_input=rows)
    assert reset(model, keep=[VOCAB - 1]) == {"model.embed_tokens.weight", PER_LAYER}


def test_per_layer_table_gets_values_of_its_own():
    model = tiny("gemma4")
    reset(model)
    assert not model.get_parameter(PER_LAYER).equal(model.get_input_embeddings().weight[:, :4])


def test_per_layer_table_is_swapped():
    model = tiny("gemma4")
    before = weights(model)
    with ProbabilisticForgetting(model, p=0.5, std=1)(batch(0), 0) as chosen:
        differs = (model.get_parameter(PER_LAYER) != before[PER_LAYER]).any(dim=1)
    assert differs.nonzero()[:, 0].equal(chosen)
    assert not changed(model, before)


def test_per_layer_table_is_replaced_in_the_monitor():
    model, seen = tiny("gemma4"), []
    before = weights(model)
    model.register_forward_pre_hook(lambda *_: seen.append(PER_LAYER in changed(model, before)))
    Monitor(model, [{"input_ids": batch(0)}], head=[1], std=1).measure()
    assert seen[-2:] == [False, True]


def test_a_bias_that_the_model_does_not_name_is_zeroed():
    expected = {"deberta.embeddings.word_embeddings.weight", "lm_predictions.lm_head.bias"}
    assert reset(tiny("deberta")) == expected


@pytest.mark.parametrize("family", ["gpt2", "roberta", "mixtral", "deberta"])
def test_sizes_that_merely_equal_the_vocabulary_mean_nothing(family):
    sizes = {"hidden_size": 16, "max_position_embeddings": 16, "vocab_size": 16}
    usual = reset(tiny(family))
    assert reset(tiny(family, **sizes)) == usual


def test_plain_untied_head_is_found_through_the_loss():
    assert reset(Plain(tied=False)) == {"table.weight", "head.weight", "head.bias"}


def test_plain_untied_head_can_be_spared():
    assert reset(Plain(tied=False), reset_output=False, reset_bias=False) == {"table.weight"}


def test_a_table_left_out_of_tables_is_refused_unless_it_is_kept_whole():
    with pytest.raises(
        InputError, match=r"values.weight is also indexed.*\['wte', 'values.weight'"
    ):
        reset(Decoder(), tables=["wte"])
    found = reset(Decoder(), tables=["wte", "values"], keep={"values": range(VOCAB)})
    assert found == {"wte.weight", "lm_head.weight", "lm_head.bias"}


def test_untied_head_cannot_learn_to_copy():
    with pytest.warns(UserWarning, match="lm_head.weight is an untied head.*copy"):
        reset(tiny("llama"))


@pytest.mark.filterwarnings("error:.*untied head")
def test_tied_head_with_a_bare_bias():
    def forward(self, ids, targets):
        logits = torch.einsum("bld,vd->blv", self.wte(ids), self.wte.weight) + self.offset
        return nn.functional.cross_entropy(logits.transpose(1, 2), targets)

    assert reset(module(forward, offset=torch.zeros(VOCAB))) == {"wte.weight", "offset"}


def adapted(self, ids):
    """As PEFT's trainable tokens."""
    return self.wte.weight.index_copy(0, torch.tensor([5, 6]), self.other)[ids]


@pytest.mark.parametrize(
    ("forward", "other"),
    [
        (adapted, torch.ones(2, WIDTH)),
        (lambda self, ids: self.wte(ids) + self.other(ids % 5), nn.Embedding(5, WIDTH)),
        (lambda self, ids: self.wte(ids) @ self.wte.weight.T * self.other, torch.ones(VOCAB)),
        (lambda self, ids: self.other(self.wte(ids)), nn.Linear(WIDTH, VOCAB - 1)),
        (lambda self, ids, to: self.wte(ids) * self.other(to), nn.Embedding(VOCAB, WIDTH)),
        (lambda self, ids: self.wte(ids), nn.Embedding(VOCAB, 2)),
        (lambda self, batch: self.other(self.wte(batch["x"])), nn.Linear(WIDTH, VOCAB, False)),
    ],
    ids=["adapter", "hash", "factor", "shorter", "targets", "unused", "uncallable"],
)
def test_a_doubtful_weight_is_refused_by_default_and_named_once_the_user_chose(forward, other):
    with pytest.raises(InputError, match=r"other.*tables=\["):
        reset(module(forward, other=other))
    with pytest.warns(UserWarning, match="^other.*is not reset"):
        assert reset(module(forward, other=other), tables="wte") == {"wte.weight"}


def test_a_head_with_a_column_per_token_is_refused_unless_it_is_spared():
    model = module(lambda self, ids: self.wte(ids) @ self.other, other=torch.ones(WIDTH, VOCAB))
    with pytest.raises(InputError, match=r"^other is also indexed"):
        reset(model)
    assert reset(model, reset_output=False) == {"wte.weight"}


@pytest.mark.parametrize("make", [reset, lambda model: ProbabilisticForgetting(model, std=1)])
def test_a_doubtful_input_is_refused_until_the_user_chooses(make):
    with pytest.raises(InputError, match=r"^other.*to leave it out, pass tables=\['wte.weight'\]"):
        make(module(adapted, other=torch.ones(2, WIDTH)))


def test_the_monitor_refuses_to_miss_a_table():
    with pytest.raises(InputError, match=r"^values.weight.*monitor"):
        Monitor(Decoder(), [batch(0)], head=[], std=1, tables="wte", predict=print)


def test_looking_leaves_the_model_and_the_generator_alone():
    def forward(self, ids):
        self.calls += 1
        self.log.append(torch.rand(1))
        return self.head(self.wte(ids))

    table = nn.Embedding(VOCAB, WIDTH, max_norm=0.1)
    model = module(forward, wte=table, head=nn.Linear(WIDTH, VOCAB), log=[])
    model.register_buffer("calls", torch.zeros(()))
    table.register_forward_hook(lambda *_: model.log.append("hook"))
    before, state = weights(model), torch.get_rng_state()
    forgetting = Forgetting(model, torch.optim.SGD(model.parameters()), every=1, std=1)
    assert not changed(model, before) and not model.calls and not model.log and model.training
    assert torch.get_rng_state().equal(state)
    forgetting.before_step(1)
    assert "head.weight" in changed(model, before)


def test_looking_leaves_alone_what_is_no_parameter_or_buffer():
    outside, generator = torch.zeros(2), torch.Generator()

    def forward(self, ids):
        outside.add_(torch.rand(2, generator=generator))
        self.seen["ids"].append(self.random.random())
        self.count += 1
        return self.score(self.wte(ids))

    model = module(forward, head=nn.Linear(WIDTH, VOCAB), random=random.Random(0))
    model.seen, model.count, model.score = defaultdict(list), torch.zeros(()), model.head.__call__
    model.head.register_forward_hook(lambda *_: model.seen["hook"].append(1))
    state = generator.get_state()
    assert "head.weight" in reset(model)
    assert not outside.any() and not model.seen and not model.count
    assert generator.get_state().equal(state)
    assert model.random.random() == random.Random(0).random()


def test_lazy_and_sparse_parts_are_no_obstacle():
    model = module(lambda self, ids: self.lazy(self.wte(ids)), lazy=nn.LazyLinear(3))
    model.register_buffer("graph", torch.eye(VOCAB).to_sparse())
    Forgetting(model, torch.optim.SGD(model.wte.parameters()), every=1, std=1).before_step(1)
    assert model.lazy.has_uninitialized_params()


def test_a_model_that_is_too_large_to_hold_can_be_looked_at():
    with torch.device("meta"):
        model = Plain(tied=False, vocab=10**6, width=10**5)
    names = [target.name for target in Tables(model, None, std=1).targets(output=True)]
    assert names == ["table.weight", "head.weight"]


def test_a_model_that_needs_a_gpu_to_attend_can_be_looked_at():
    model = tiny("gemma4")
    model.config._attn_implementation = "flash_attention_2"
    assert PER_LAYER in reset(model)
    assert model.config._attn_implementation == "flash_attention_2"
