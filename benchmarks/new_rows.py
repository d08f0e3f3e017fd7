"""How much to spare, and which rows to give new tokens, in a small decoder.

    python benchmarks/new_rows.py [--seeds 3] [--steps 600] [--skews 1.0 1.5] [--masses 0.5 0.8]

A one-layer GPT-2 reads four items, drawn by a power law, and repeats them. The second is always the
first one's partner, which only memory can supply. `partner` is its accuracy there, on the training
distribution. The other columns are its accuracy in repeating items that were added after training.
"""

import argparse
import copy

import torch
import transformers

from dualprocess import Forgetting, add_tokens, frequent_tokens

ITEMS, NEW_ITEMS, LENGTH = 1000, 100, 4
MASSES = (0.0, 0.3, 0.5, 0.8)


def lists(skew, count):
    weights = torch.arange(1, ITEMS + 1) ** -skew
    items = weights.multinomial(count * LENGTH, replacement=True).view(count, LENGTH)
    items[:, 1] = items[:, 0] ^ 1
    return items.repeat(1, 2)


def trained(skew, mass, seed, steps):
    torch.manual_seed(seed)
    config = transformers.GPT2Config(
        vocab_size=ITEMS, n_embd=64, n_layer=1, n_head=2, bos_token_id=None, eos_token_id=None
    )
    config.update({"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0, "n_positions": 2 * LENGTH})
    model = transformers.GPT2LMHeadModel(config)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3, fused=True)
    batches = lists(skew, 32 * steps).split(32)
    keep = frequent_tokens(torch.cat(batches), mass=mass or 0)
    forgetting = Forgetting(model, optimizer, every=1, std="init", keep=keep, seed=seed)
    for step, ids in enumerate(batches):
        if mass is not None:
            forgetting.before_step(step)
        model(ids, labels=ids).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return model.eval()


@torch.no_grad()
def hits(model, ids):
    return (model(ids).logits[:, :-1].argmax(-1) == ids[:, 1:]).float()


def scores(model, skew):
    drawn, mean, resized = (copy.deepcopy(model) for _ in range(3))
    add_tokens(drawn, NEW_ITEMS, std="init")
    add_tokens(mean, NEW_ITEMS, std="init")
    mean.transformer.wte.weight.data[ITEMS:] = model.transformer.wte.weight.mean(0)
    resized.resize_token_embeddings(ITEMS + NEW_ITEMS)
    new = torch.randint(ITEMS, ITEMS + NEW_ITEMS, (500, LENGTH)).repeat(1, 2)
    copied = [hits(grown, new)[:, LENGTH - 1 :].mean() for grown in (drawn, mean, resized)]
    return torch.stack([hits(model, lists(skew, 1000))[:, 0].mean(), *copied])


def print_row(*cells):
    print(*(f"{cell!s:>18}" for cell in cells), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--skews", type=float, nargs="+", default=[1.0, 1.5])
    parser.add_argument("--masses", type=float, nargs="+", default=MASSES)
    parser.add_argument("--tiny", action="store_true", help="two steps, to check this script")
    args = parser.parse_args()
    if args.tiny:
        args.seeds, args.steps, args.skews, args.masses = 1, 2, [1.0], [0.5]
    transformers.logging.set_verbosity_error()
    for skew in args.skews:
        print(f"Skew {skew}: the median over seeds, and the range")
        print_row("mass", "partner", "add_tokens", "the table's mean", "resize_token_...")
        for mass in (None, *args.masses):  # First without forgetting.
            models = (trained(skew, mass, seed, args.steps) for seed in range(args.seeds))
            columns = torch.stack([scores(model, skew) for model in models]).T
            print_row(mass, *(f"{c.median():.2f} ({c.min():.2f}-{c.max():.2f})" for c in columns))
