import copy
from importlib.metadata import version

import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers
from torch import nn, optim

from dualprocess import InputError, TokenPrior, add_tokens
from tests.forgetting.models import (
    FAMILIES,
    VOCAB,
    WIDTH,
    Decoder,
    Plain,
    batch,
    changed,
    drawn,
    loss_of,
    tiny,
    train,
    weights,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning:tests")
NEW = [VOCAB, VOCAB + 1, VOCAB + 2]


def new_rows(ids=NEW, std=1.0, stream="added/0", seed=0):
    return drawn(0, std=std, seed=seed, stream=stream, shape=(max(ids) + 1, WIDTH))[ids]


def symbols(size=VOCAB):
    """A tokenizer of whole symbols, whose last token was added afterwards."""
    names = ["[UNK]", "abc", "x-ab", *(f"s{number}" for number in range(size - 4))]
    inner = Tokenizer(models.WordLevel({name: at for at, name in enumerate(names)}, "[UNK]"))
    inner.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, unk_token="[UNK]", pad_token="[PAD]"
    )


@pytest.mark.parametrize("family", [*FAMILIES, "esm", "gemma4", "deberta", "bart"])
def test_grown_model_saves_and_loads(tmp_path, family):
    if family == "deberta" and version("transformers").startswith("5.10."):
        pytest.skip("this transformers cannot load any DeBERTa with the new head")
    model = tiny(family).eval()
    assert add_tokens(model, 3, std=0.5) == NEW
    assert model.get_input_embeddings().weight[NEW].equal(new_rows(std=0.5))
    model.save_pretrained(tmp_path)
    loaded, ids = type(model).from_pretrained(tmp_path), torch.tensor([[4, *NEW]])
    assert loaded.config.vocab_size == VOCAB + 3
    torch.testing.assert_close(loss_of(loaded, ids), loss_of(model, ids))


@pytest.mark.parametrize("build", [Plain, Decoder, lambda: tiny("bert"), lambda: tiny("llama")])
def test_old_tokens_keep_their_logits(build):
    def logits():
        output = getattr(model, "logits", model)(batch(0))
        return getattr(output, "logits", output)

    model = build().eval()
    before = logits()
    add_tokens(model, 3, std=1.0)
    assert logits().shape[-1] == VOCAB + 3
    torch.testing.assert_close(logits()[..., :VOCAB], before)


def test_tied_head_stays_tied():
    model = Plain()
    add_tokens(model, 3, std=1.0)
    assert model.head.weight is model.table.weight
    assert model.table.num_embeddings == model.head.out_features == VOCAB + 3


def test_untied_head_is_drawn_and_its_bias_is_zero():
    model = Plain(tied=False)
    add_tokens(model, 3, std=2.0, seed=5)
    assert model.head.weight[NEW].equal(new_rows(std=2.0, stream="added/0/output", seed=5))
    assert model.head.bias[NEW].tolist() == [0, 0, 0]


def test_a_plain_decoders_token_tables_are_told_from_its_positions():
    model = Decoder()
    before = weights(model)
    add_tokens(model, 3, std=1.0)
    assert changed(model, before) == {
        "wte.weight",
        "values.weight",
        "lm_head.weight",
        "lm_head.bias",
    }


def test_a_head_with_a_column_per_token_is_drawn_too():
    class Columns(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.head = nn.Embedding(VOCAB, 500), nn.Parameter(torch.ones(500, VOCAB))

        def forward(self, ids):
            return self.table(ids) @ self.head

    model = Columns()
    add_tokens(model, 3, std=2.0)
    assert model.head[:, NEW].std().item() == pytest.approx(2, rel=0.1)


def test_adding_in_two_goes_gives_the_same_rows():
    model = Plain()
    assert add_tokens(model, 1, std=1.0) + add_tokens(model, 2, std=1.0) == NEW
    assert model.table.weight[NEW].equal(new_rows())


def test_the_recorded_scale_needs_no_std():
    model = tiny("gpt2", dualprocess={"std": 0.7, "keep": []})
    add_tokens(model, 3)
    assert model.transformer.wte.weight[NEW].equal(new_rows(std=0.7))


@pytest.mark.parametrize(
    ("make", "sparse"),
    [
        (optim.AdamW, False),
        (lambda p, lr: optim.AdamW(p, lr, fused=True), False),
        (optim.Adafactor, False),
        (lambda p, lr: transformers.Adafactor(p, lr, relative_step=False), False),
        (optim.Rprop, False),
        (lambda p, lr: optim.SGD(p, lr, momentum=0.9), True),
    ],
)
def test_training_goes_on_while_an_earlier_loss_is_alive(make, sparse):
    model = Plain(tied=False, sparse=sparse)
    optimizer = make(model.parameters(), lr=0.01)
    train(model, optimizer, 2)
    earlier = model(batch(2))
    earlier.backward()
    add_tokens(model, 3, std=1.0, optimizer=optimizer)
    model(torch.tensor([NEW])).backward()
    optimizer.step()
    moved = (model.table.weight[NEW] - new_rows()).abs().amax(dim=1)
    assert ((moved > 0) & (moved < 0.1)).all()


def test_old_rows_keep_their_state_and_new_ones_have_the_mean_step_size():
    model = Plain()
    optimizer = optim.AdamW(model.parameters())
    train(model, optimizer, 2)
    before = copy.deepcopy(optimizer.state[model.table.weight])
    add_tokens(model, 3, std=1.0, optimizer=optimizer)
    state = optimizer.state[model.table.weight]
    assert state["step"] == 2
    assert state["exp_avg"].equal(torch.cat([before["exp_avg"], torch.zeros(3, WIDTH)]))
    assert state["exp_avg_sq"][:VOCAB].equal(before["exp_avg_sq"])
    torch.testing.assert_close(state["exp_avg_sq"][-1], before["exp_avg_sq"].mean(0))


def test_state_in_an_unknown_layout_starts_anew():
    model = Plain()
    optimizer = optim.AdamW(model.parameters())
    train(model, optimizer, 1)
    optimizer.state[model.table.weight]["flat"] = torch.ones(VOCAB * WIDTH)
    with pytest.warns(UserWarning, match="AdamW's state cannot grow"):
        add_tokens(model, 3, std=1.0, optimizer=optimizer)
    assert not optimizer.state[model.table.weight]


def test_symbols_stay_whole_through_saving(tmp_path):
    tokenizer = symbols()
    assert add_tokens(Plain(), ["ab", "+", "New York"], std=1.0, tokenizer=tokenizer) == NEW
    tokenizer.save_pretrained(tmp_path)
    for one in (tokenizer, transformers.AutoTokenizer.from_pretrained(tmp_path)):
        ids = one("abc ab x-ab abd a+b + New York [PAD]")["input_ids"]
        assert ids == [1, NEW[0], 2, 0, 0, NEW[1], NEW[2], VOCAB - 1]
        assert len(one) == VOCAB + 3


def test_a_subword_tokenizer_keeps_longer_words_whole():
    tokenizer = Tokenizer(models.WordPiece({"[UNK]": 0, "a": 1, "##b": 2, "##c": 3}))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    assert add_tokens(Plain(), ["ab", "<x>"], std=1.0, tokenizer=tokenizer) == [4, 5]
    assert tokenizer.encode("abc ab a<x>").ids == [1, 2, 3, 4, 1, 5]


def test_known_and_repeated_tokens_get_no_new_row():
    model = Plain()
    before = model.table.weight.detach().clone()
    assert add_tokens(model, ["ab", "abc", "ab"], std=1.0, tokenizer=symbols()) == [VOCAB, 1, VOCAB]
    assert model.table.weight[:-1].equal(before)


@pytest.mark.parametrize(("spare", "size"), [(1, VOCAB + 2), (5, VOCAB)])
def test_a_padded_tables_spare_rows_are_used_first(spare, size):
    model = Plain()
    optimizer = optim.AdamW(model.parameters())
    train(model, optimizer, 2)
    before, first = model.table.weight.detach().clone(), VOCAB - spare
    ids = add_tokens(model, list("pqr"), std=1.0, tokenizer=symbols(first), optimizer=optimizer)
    assert ids == [first, first + 1, first + 2]
    assert len(model.table.weight) == size
    assert model.table.weight[ids].equal(new_rows(ids))
    assert model.table.weight[:first].equal(before[:first])
    momentum = optimizer.state[model.table.weight]["exp_avg"]
    assert momentum[:first].all() and not momentum[ids].any()


@pytest.mark.parametrize(
    ("count", "options", "cause"),
    [
        (1, {"prior": TokenPrior.fit(Plain())}, "not both"),
        (1, {"std": None, "prior": 3}, "must be a TokenPrior"),
        (1, {"std": 0}, "std must be"),
        (-1, {}, "count must be"),
        (["ab"], {}, "pass the tokenizer"),
        (2, {"tokenizer": symbols()}, "list of the tokens"),
        ("ab", {"tokenizer": symbols()}, "list of the tokens"),
        (["ab", ""], {"tokenizer": symbols()}, "not empty"),
        (1, {"optimizer": "adamw"}, "optimizer must be"),
        (["ab"], {"tokenizer": "gpt2"}, "tokenizer must be"),
        (1, {"tables": ["table", "hidden"]}, "equally many rows"),
    ],
)
def test_bad_input_changes_nothing(count, options, cause):
    model = Plain()
    before = weights(model)
    with pytest.raises(InputError, match=cause):
        add_tokens(model, count, **{"std": 1.0, **options})
    assert not changed(model, before)


def test_the_tokenizer_is_unchanged_when_the_model_is_refused():
    tokenizer = symbols()
    with pytest.raises(InputError, match="meta device"):
        add_tokens(Plain().to("meta"), ["ab"], std=1.0, tokenizer=tokenizer)
    assert len(tokenizer) == VOCAB


def test_embeddings_that_peft_has_copied_are_refused():
    class Copied(nn.Module):
        """As peft wraps each of its `modules_to_save`."""

        def __init__(self, table):
            super().__init__()
            self.original_module = table
            self.modules_to_save = nn.ModuleDict({"default": copy.deepcopy(table)})

        weight = property(lambda self: self.modules_to_save.default.weight)

        def forward(self, ids):
            return self.modules_to_save.default(ids)

    model = tiny("llama")
    model.set_input_embeddings(Copied(model.get_input_embeddings()))
    with pytest.raises(InputError, match="before get_peft_model"):
        add_tokens(model, 1)
