"""Which rows let a decoder that was trained with forgetting use new tokens.

    python benchmarks/new_rows.py [--seeds 3] [--steps 300]

A one-layer GPT-2 reads four items and repeats them. It then gets new items, and is scored on the
share of them that it repeats correctly.
"""

import argparse
import copy

import torch
import transformers

from dualprocess import Forgetting, add_tokens

ITEMS, LENGTH = 100, 4


def lists(first, count):
    return torch.randint(first, first + ITEMS, (count, LENGTH)).repeat(1, 2)


def trained(seed, steps, forget):
    torch.manual_seed(seed)
    config = transformers.GPT2Config(
        vocab_size=ITEMS, n_embd=64, n_layer=1, n_head=2, bos_token_id=None, eos_token_id=None
    )
    config.update({"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0, "n_positions": 2 * LENGTH})
    model = transformers.GPT2LMHeadModel(config)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    forgetting = Forgetting(model, optimizer, every=1, std="init", seed=seed)
    for step in range(steps):
        if forget:
            forgetting.before_step(step)
        ids = lists(0, 32)
        model(ids, labels=ids.index_fill(1, torch.arange(LENGTH), -100)).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return model.eval()


@torch.no_grad()
def accuracy(model, first):
    ids = lists(first, 500)
    return (model(ids).logits[:, LENGTH - 1 : -1].argmax(-1) == ids[:, LENGTH:]).float().mean()


def scores(model):
    drawn, mean, resized = (copy.deepcopy(model) for _ in range(3))
    add_tokens(drawn, ITEMS, std="init")
    add_tokens(mean, ITEMS, std="init")
    mean.transformer.wte.weight.data[ITEMS:] = model.transformer.wte.weight.mean(0)
    resized.resize_token_embeddings(2 * ITEMS)
    grown = {"add_tokens": drawn, "the table's mean": mean, "resize_token_embeddings": resized}
    return {"known items": accuracy(model, 0)} | {k: accuracy(m, ITEMS) for k, m in grown.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=300)
    args = parser.parse_args()
    transformers.logging.set_verbosity_error()
    for forget in (True, False):
        print("With forgetting" if forget else "Without forgetting")
        results = [scores(trained(seed, args.steps, forget)) for seed in range(args.seeds)]
        for name in results[0]:
            print(f"  {name:26}", *(f"{result[name]:.2f}" for result in results))
