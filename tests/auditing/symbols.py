"""A tokenizer of numbered words, and tiny language models that have learnt some of them."""

import tokenizers as tk
import torch
import transformers

from dualprocess.models.network import Network
from dualprocess.models.predictions import mean_loss

SPECIAL = {"pad_token": "[PAD]", "unk_token": "[UNK]", "mask_token": "[MASK]"}
HOSTILE = ["<script>alert(1)</script>", "=cmd|'x'", "$\\frac$", "a\u202eb", "\x1b[31mred"]
WORDS = [*HOSTILE, *(f"w{number}" for number in range(8, 120))]
KEPT_OUT = [*range(3, 8), 30, 61, 119]
SEEN = torch.tensor([token for token in range(3, 120) if token not in KEPT_OUT])


def tokenizer():
    names = [*SPECIAL.values(), *WORDS]
    core = tk.Tokenizer(tk.models.WordLevel({name: at for at, name in enumerate(names)}, "[UNK]"))
    core.pre_tokenizer = tk.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, **SPECIAL)


def network(family="llama", *, steps=0, **changes):
    """In its text a token is followed by the next of `SEEN`, so each row must be learnt."""
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    sizes |= {"intermediate_size": 32, "max_position_embeddings": 24, "vocab_size": 120}
    config = transformers.AutoConfig.for_model(family, **sizes | changes)
    masked = family in ("bert", "roberta")
    auto = transformers.AutoModelForMaskedLM if masked else transformers.AutoModelForCausalLM
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = auto.from_config(config)
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
        for _ in range(steps):
            ids = SEEN[(torch.randint(len(SEEN), (32, 1)) + torch.arange(5)) % len(SEEN)]
            batch = {"input_ids": ids[:, :-1], "labels": ids[:, 1:]}
            if masked:
                hidden = torch.rand(ids.shape) < 0.3
                batch = {"input_ids": ids.masked_fill(hidden, 2), "labels": ids}
            mean_loss(model, batch).backward()
            optimizer.step()
            optimizer.zero_grad()
    return Network(model, tokenizer(), decoder=not masked)


def save(network, folder):
    network.model.save_pretrained(folder)
    network.tokenizer.save_pretrained(folder)
    return folder
