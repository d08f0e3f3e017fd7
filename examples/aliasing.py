"""Flat-rate aliasing in a plain loop: a model that remembers common items and reads new ones.

    python examples/aliasing.py [--masked] [--steps 600]

A sequence is four items, drawn by a power law, and then the same four again. The second item is
always the first one's partner, which only memory can supply: that is `remembered`. `new` is how
often the model repeats items that were added after training.
"""

import argparse
from itertools import cycle, islice

import torch
from transformers import BertConfig, BertForMaskedLM, GPT2Config, GPT2LMHeadModel

from dualprocess import Aliasing, Forgetting, add_tokens, frequent_tokens

ITEMS = MASK = 1000
VOCAB = ITEMS + 1

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--masked", action="store_true", help="train a masked model, not a causal one")
parser.add_argument("--steps", type=int, default=600)
args = parser.parse_args()


def sequences(count):
    items = (torch.arange(1, ITEMS + 1) ** -1.5).multinomial(4 * count, True).view(count, 4)
    items[:, 1] = items[:, 0] ^ 1
    return items.repeat(1, 2)


def new_model():
    """At the usual scale of 0.02, so short a run does not learn to read random rows."""
    shape = {"vocab_size": VOCAB, "hidden_size": 64, "initializer_range": 0.1}
    shape |= {"num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 8}
    shape |= dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"])
    if args.masked:
        model = BertForMaskedLM(BertConfig(**shape, intermediate_size=256))
    else:
        model = GPT2LMHeadModel(GPT2Config(**shape))
    return model.eval()  # No dropout.


def example(ids):
    """Inputs and labels, as your collator would make them."""
    if not args.masked:
        return ids, ids
    hidden = torch.rand(ids.shape) < 0.4
    return ids.masked_fill(hidden, MASK), ids.masked_fill(~hidden, -100)


def train(method, data):
    torch.manual_seed(0)
    model, mask = new_model(), MASK if args.masked else None
    spare = add_tokens(model, 64, std="init")
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3, fused=True)
    head = [MASK, *frequent_tokens(data, top=ITEMS // 10)]
    forgetting = Forgetting(model, optimizer, every=1, std="init", keep=head)
    aliasing = Aliasing(VOCAB, spare=spare, rate=0.3, mask=mask)
    for step, batch in enumerate(islice(cycle(data.split(32)), args.steps)):
        ids, labels = example(batch)
        if method != "vanilla":
            forgetting.before_step(step)
        if method == "aliasing":
            aliased = aliasing(ids, step, labels=labels)
            ids, labels = aliased.input_ids, aliased.labels
        model(ids, labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return model


@torch.no_grad()
def accuracy(model, ids, places):
    """At the first of `places`. A masked model is shown none of them."""
    if args.masked:
        logits = model(ids.index_fill(1, torch.tensor(places), MASK)).logits[:, places[0]]
    else:
        logits = model(ids).logits[:, places[0] - 1]
    return (logits.argmax(-1) == ids[:, places[0]]).float().mean()


torch.manual_seed(0)
data, held_out = sequences(3200), sequences(1000)
for method in ("vanilla", "selective", "aliasing"):
    model = train(method, data)
    remembered = accuracy(model, held_out, [1, 5])
    new = torch.tensor(add_tokens(model, 100, std="init"))[torch.randint(100, (1000, 4))]
    print(
        f"{method:10} remembered={remembered:.2f} new={accuracy(model, new.repeat(1, 2), [6]):.2f}"
    )
