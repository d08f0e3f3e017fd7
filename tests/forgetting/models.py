"""Tiny models, data and loops that the tests of forgetting share."""

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from dualprocess.common import draws

VOCAB, WIDTH = 37, 8
FAMILIES = ("bert", "roberta", "gpt2", "neox", "llama", "gemma", "t5")


def tiny(family, **changes):
    """A one-layer Hugging Face language model, the same at every call."""
    import transformers as hf

    common = {
        "hidden_size": WIDTH,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "max_position_embeddings": 16,
    }
    decoder = {**common, "num_key_value_heads": 2, "head_dim": 4}
    per_layer = {"vocab_size_per_layer_input": VOCAB, "hidden_size_per_layer_input": 4}
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    both_sides = {f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in sizes.items()}
    name, settings = {
        "bert": ("BertForMaskedLM", common),
        "roberta": ("RobertaForMaskedLM", common),
        "esm": ("EsmForMaskedLM", {**common, "pad_token_id": 1}),
        "gpt2": (
            "GPT2LMHeadModel",
            {"n_embd": WIDTH, "n_layer": 1, "n_head": 2, "n_positions": 16},
        ),
        "neox": ("GPTNeoXForCausalLM", {**common, "num_attention_heads": 1}),
        "llama": ("LlamaForCausalLM", decoder),
        "gemma": ("GemmaForCausalLM", decoder),
        "gemma4": (
            "Gemma4ForCausalLM",
            {**decoder, **per_layer, "layer_types": ["full_attention"]},
        ),
        "deberta": ("DebertaV2ForMaskedLM", {**common, "legacy": False}),
        "mixtral": ("MixtralForCausalLM", {**decoder, "num_local_experts": 2}),
        "bart": ("BartForConditionalGeneration", {"d_model": WIDTH, **both_sides}),
        "t5": (
            "T5ForConditionalGeneration",
            {"d_model": WIDTH, "d_kv": 4, "d_ff": 16, "num_layers": 1, "num_heads": 2},
        ),
    }[family]
    special = {"bos_token_id": 2, "eos_token_id": 2, "decoder_start_token_id": 0}
    kind = getattr(hf, name)
    torch.manual_seed(0)
    return kind(kind.config_class(**{"vocab_size": VOCAB, **special, **settings, **changes}))


class Plain(nn.Module):
    """A table, a hidden layer and an output layer, with none of Hugging Face's methods."""

    def __init__(self, *, tied=True, vocab=VOCAB, width=WIDTH, **embedding):
        super().__init__()
        torch.manual_seed(0)
        self.table = nn.Embedding(vocab, width, **embedding)
        self.hidden = nn.Linear(width, width)
        self.head = nn.Linear(width, vocab)
        if tied:
            self.head.weight = self.table.weight

    def logits(self, ids):
        return self.head(self.hidden(self.table(ids)).tanh())

    def forward(self, ids):
        return nn.functional.cross_entropy(self.logits(ids).flatten(0, 1), ids.roll(1, 1).flatten())


class Decoder(nn.Module):
    """Tokens, positions, a second table of the tokens and an untied head, all equally long."""

    def __init__(self, width=WIDTH):
        super().__init__()
        torch.manual_seed(0)
        self.wte, self.wpe, self.values = (nn.Embedding(VOCAB, width) for _ in range(3))
        self.up, self.down = nn.Linear(width, VOCAB), nn.Linear(VOCAB, width)
        self.lm_head = nn.Linear(width, VOCAB)

    def forward(self, ids):
        state = self.wte(ids) + self.wpe(torch.arange(ids.shape[1])) + self.values(ids)
        return self.lm_head(state + self.down(self.up(state).relu()))


def batch(step, size=4, length=6):
    return torch.randint(VOCAB, (size, length), generator=torch.Generator().manual_seed(step))


def loss_of(model, ids):
    if hasattr(model, "config"):
        return model(input_ids=ids, labels=ids).loss
    return model(ids)


def train(model, optimizers, steps, forgetting=None):
    """Train over `steps`, a count or a range. Dropout depends on the step alone."""
    optimizers = optimizers if isinstance(optimizers, list) else [optimizers]
    for step in range(steps) if isinstance(steps, int) else steps:
        if forgetting is not None:
            forgetting.before_step(step)
        torch.manual_seed(step)
        loss_of(model, batch(step)).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()


def drawn(step, *, std=1.0, seed=0, stream="reset/0", shape=(VOCAB, WIDTH), padding=None):
    """The reference for a reset: the whole table in one draw."""
    key = draws.stream_key(seed, stream)
    values = std * draws.normal(key, step, torch.arange(shape[0]), shape[1])
    if padding is not None:
        values[padding] = 0
    return values


def weights(model):
    return {name: value.detach().clone() for name, value in model.named_parameters()}


def changed(model, before):
    """The names of the parameters that differ from a snapshot made by `weights`."""
    return {name for name, value in model.named_parameters() if not value.equal(before[name])}


def others(ids, size=VOCAB):
    return sorted(set(range(size)) - set(ids))


class Operations(TorchDispatchMode):
    """Records the size of the largest new tensor that each operation returns."""

    def __init__(self):
        super().__init__()
        self.sizes = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        is_new = not any(returned.alias_info for returned in func._schema.returns)
        tensors = [leaf for leaf in tree_leaves(result) if isinstance(leaf, torch.Tensor)]
        self.sizes.append(max((t.numel() for t in tensors), default=0) if is_new else 0)
        return result
