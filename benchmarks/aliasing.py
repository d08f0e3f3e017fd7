"""Flat-rate aliasing on natural language, beside selective forgetting and plain training.

    python benchmarks/aliasing.py data/train.txt.gz data/valid.txt [--steps 2500] [--save DIR]

Each arm trains the same two-layer ModernBERT on the same batches. The head is the commonest tokens,
80% of the text, and the tail is the rest.

    vanilla       no forgetting
    selective     the tail's rows are redrawn before every step
    renamed       the same, and in 30% of the sequences every word is renamed: the lab's method
    tail-renamed  in 30% of the sequences the tail is renamed; only the spare rows are redrawn

The last two columns are losses after each tail token has been replaced by a token added after
training: on head labels, and on labels that repeat such a token from elsewhere in the sequence.
"""

import argparse
import gzip
import math
import random
import time
from pathlib import Path

import torch
import transformers
from tokenizers import ByteLevelBPETokenizer, processors
from torch.nn.functional import cross_entropy, pad

from dualprocess import Aliasing, Forgetting, add_tokens, frequent_tokens

SPECIAL = {"pad": "[PAD]", "unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]", "mask": "[MASK]"}
PAD, UNKNOWN, CLS, SEP, MASK = SPECIAL_IDS = range(len(SPECIAL))
BATCH, LENGTH, MASKED, RATE = 32, 32, 4, 0.3
ARMS = ("vanilla", "selective", "renamed", "tail-renamed")
COLUMNS = ("perplexity", "head_loss", "tail_loss", "replaced_head_loss", "new_repeat_loss")


def lines_of(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
        return [line for line in file.read().splitlines() if line]


def tokenizer_for(lines):
    bpe = ByteLevelBPETokenizer(add_prefix_space=True)
    bpe.train_from_iterator(lines, 8_000, special_tokens=[*SPECIAL.values()], show_progress=False)
    bpe.post_processor = processors.BertProcessing(("[SEP]", SEP), ("[CLS]", CLS))
    names = {f"{role}_token": name for role, name in SPECIAL.items()}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=bpe._tokenizer, **names)


def windows(tokenizer, lines):
    encoded = tokenizer(lines, add_special_tokens=False)["input_ids"]
    ids = torch.tensor([token for line in encoded for token in line])
    return ids.unfold(0, LENGTH - 2, LENGTH - 2)


def masked(ids, vocab, generator):
    """BERT's recipe, between a first and a last special token."""
    places = torch.rand(ids.shape, generator=generator).argsort(1)[:, :MASKED]
    true, fate = ids.gather(1, places), torch.rand(places.shape, generator=generator)
    wrong = torch.randint(len(SPECIAL), vocab, places.shape, generator=generator)
    shown = torch.where(fate < 0.8, MASK, wrong.where(fate < 0.9, true))
    inputs = pad(pad(ids.scatter(1, places, shown), (1, 0), value=CLS), (0, 1), value=SEP)
    return inputs, pad(torch.full_like(ids, -100).scatter(1, places, true), (1, 1), value=-100)


def losses(model, ids, labels):
    scored = labels != -100
    states = model.model(input_ids=ids).last_hidden_state[scored]
    return cross_entropy(model.decoder(model.head(states)), labels[scored], reduction="none")


def trained(arm, train, vocab, head, steps):
    torch.manual_seed(0)
    config = transformers.ModernBertConfig(
        vocab_size=vocab,
        hidden_size=128,
        intermediate_size=336,
        num_hidden_layers=2,
        num_attention_heads=4,
        layer_types=["full_attention"] * 2,
        max_position_embeddings=LENGTH,
        **{f"{role}_token_id": None for role in ("bos", "eos")},
        **{"pad_token_id": PAD, "cls_token_id": CLS, "sep_token_id": SEP},
    )
    model, aliasing = transformers.ModernBertForMaskedLM(config), None
    if arm in ("renamed", "tail-renamed"):
        spare = add_tokens(model, 2 * LENGTH, std="init")
        never = [*SPECIAL_IDS] if arm == "renamed" else [*SPECIAL_IDS, *head]
        aliasing = Aliasing(vocab, spare=spare, rate=RATE, mask=MASK, keep=never)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, fused=True)
    rates = transformers.get_linear_schedule_with_warmup(optimizer, steps // 20, steps)
    spared = range(vocab) if arm == "tail-renamed" else [*SPECIAL_IDS, *head]
    forgetting = Forgetting(model, optimizer, every=1, std="init", keep=spared)
    generator = torch.Generator().manual_seed(0)
    epochs = math.ceil(steps * BATCH / len(train))
    order = torch.cat([torch.randperm(len(train), generator=generator) for _ in range(epochs)])
    for step, rows in enumerate(order.split(BATCH)[:steps]):
        if arm != "vanilla":
            forgetting.before_step(step)
        ids, labels = masked(train[rows], vocab, generator)
        if aliasing:
            aliased = aliasing(ids, step, labels=labels)
            ids, labels = aliased.input_ids, aliased.labels
        losses(model, ids, labels).mean().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        rates.step()
    return model.eval()


@torch.no_grad()
def scores(model, held_out, vocab, head):
    """The figures of `COLUMNS`. The model gains the tokens that the last two need."""

    def all_losses(ids, labels):
        parts = zip(ids.split(256), labels.split(256), strict=True)
        return torch.cat([losses(model, *part) for part in parts])

    ids, labels = masked(held_out, vocab, torch.Generator().manual_seed(1))
    known, scored = torch.tensor([*SPECIAL_IDS, *head]), labels != -100
    is_head, plain = torch.isin(labels[scored], known), all_losses(ids, labels)

    new = add_tokens(model, LENGTH, std="init", seed=1)
    aliasing = Aliasing(vocab, spare=new, rate=1, mask=MASK, keep=known)
    aliased = aliasing(ids, 0, labels=labels)
    replaced = all_losses(aliased.input_ids, aliased.labels)
    repeats = ((aliased.labels >= vocab) & (ids == MASK))[scored]
    parts = plain[is_head], plain[~is_head], replaced[is_head], replaced[repeats]
    return [plain.mean().exp(), *(part.mean() for part in parts)]


def made_up_lines(count):
    words = [f"w{number}" for number in range(300)]
    weights = [1 / rank for rank in range(1, len(words) + 1)]
    return [" ".join(random.Random(seed).choices(words, weights, k=40)) for seed in range(count)]


def print_row(*cells):
    print(*(f"{cell:>18}" for cell in cells), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("texts", type=Path, nargs="*", help="training text, then held-out text")
    parser.add_argument("--steps", type=int, default=2_500)
    parser.add_argument("--save", type=Path, help="a folder for the models, to probe them")
    parser.add_argument("--tiny", action="store_true", help="two steps on made-up text")
    args = parser.parse_args()
    if args.tiny:
        made_up = made_up_lines(60)
        texts, args.steps = (made_up[:40], made_up[40:]), 2
    elif len(args.texts) == 2:
        texts = [lines_of(path) for path in args.texts]
    else:
        parser.error("name the training text and the held-out text")
    tokenizer = tokenizer_for(texts[0])
    train, held_out = (windows(tokenizer, lines) for lines in texts)
    vocab, head = len(tokenizer), frequent_tokens(train, mass=0.8)
    print(f"{train.numel():,} tokens to train on; the head is {len(head):,} of {vocab:,} ids")
    print_row("arm", *COLUMNS, "CPU seconds")
    for arm in ARMS:
        start = time.process_time()
        model = trained(arm, train, vocab, head, args.steps)
        seconds = time.process_time() - start
        if args.save:
            model.save_pretrained(args.save / arm)
            tokenizer.save_pretrained(args.save / arm)
        figures = scores(model, held_out, vocab, head)
        print_row(arm, *(f"{figure:.2f}" for figure in figures), f"{seconds:.0f}")
