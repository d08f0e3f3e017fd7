"""`adapt` with its defaults, beside `resize_token_embeddings` and plain training for the same time.

    python benchmarks/adapt.py MODEL --text german.txt --dev valid-de.txt --old valid-en.txt

`adapt` gets `--text` alone. The baseline gets the tokenizer that it made, and trains for as much
CPU time as the whole command took: all weights, or with `--baselines rows` the new rows alone.
Every model is loaded from its folder and scored here, with other text and prompts than the
command's own. A model that is already in `--out` is not trained again.
"""

import argparse
import json
import math
import random
import re
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path

import tiny
import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM, AutoTokenizer

from dualprocess.cli import main as command
from dualprocess.common.text import text_lines
from dualprocess.models.products import FastLinears

COPY_PROMPTS = (
    ("Input: house\nOutput: house\nInput: green\nOutput: green\nInput:", "\nOutput:"),
    ("The password is", ". I repeat, the password is"),
)
QUESTIONS = ("What is the capital of Italy?", "Name one colour.", "How many legs has a dog?")
RATES = {"all": 5e-5, "rows": 1e-3}
BATCH, LENGTH = 8, 64


def loaded(folder):
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    return model, AutoTokenizer.from_pretrained(folder)


def train_baseline(name, tokenizer, text, trained, seconds, folder):
    """The rate falls to zero with the time. Weights that came in bf16 are multiplied in it."""
    model = AutoModelForCausalLM.from_pretrained(name)
    in_bfloat16, first = model.dtype == torch.bfloat16, len(AutoTokenizer.from_pretrained(name))
    torch.manual_seed(0)
    model.float().resize_token_embeddings(first)  # Else a padded table's spare rows are used.
    model.resize_token_embeddings(len(tokenizer))
    if trained == "rows":
        model.requires_grad_(False)
        is_new = (torch.arange(len(tokenizer)) >= first)[:, None]
        for table in {model.get_input_embeddings().weight, model.get_output_embeddings().weight}:
            table.requires_grad_().register_hook(is_new.mul)
    stream = torch.tensor(tokenizer.encode("".join(text_lines(text)), verbose=False))
    weights = [one for one in model.parameters() if one.requires_grad]
    optimizer = torch.optim.AdamW(weights, weight_decay=0, fused=True)
    steps, began = 0, time.process_time()
    while (done := (time.process_time() - began) / seconds) < 1:
        optimizer.param_groups[0]["lr"] = RATES[trained] * min((steps + 1) / 5, 1 - done)
        starts = torch.randint(len(stream) - LENGTH, (BATCH, 1))
        ids = stream[starts + torch.arange(LENGTH)]
        with torch.autocast("cpu", torch.bfloat16) if in_bfloat16 else nullcontext():
            loss = model(ids, labels=ids, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        steps += 1
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return steps


def passages(file, count):
    """The first 250 characters or so of paragraphs from all through the file."""
    lines = [line.strip() for line in text_lines(file)]
    long = [line[:250].rpartition(" ")[0] for line in lines if len(line) > 250] or lines
    return [long[at * len(long) // count] for at in range(count)]


def answers(model, rows):
    """For each context and answer, the answer's loss and whether it is the model's first choice."""
    rows = sorted(rows, key=lambda row: len(row[0] + row[1]))
    for start in range(0, len(rows), 8):
        part = rows[start : start + 8]
        ids = pad_sequence([torch.tensor(given + answer) for given, answer in part], True)
        skipped = min(len(given) for given, _ in part) - 1
        logits = model(ids, logits_to_keep=ids.shape[1] - skipped).logits
        for (given, answer), row in zip(part, logits, strict=True):
            asked, right = row[len(given) - 1 - skipped :][: len(answer)], torch.tensor(answer)
            loss = torch.nn.functional.cross_entropy(asked, right, reduction="sum")
            yield float(loss), asked.argmax(1).equal(right)


def scores(folder, dev, old, words, count):
    model, tokenizer = loaded(folder)

    def ids(text):
        return tokenizer.encode(text, add_special_tokens=False, verbose=False)

    def bits(texts):
        nats = sum(loss for loss, _ in answers(model, [(ids("\n"), ids(one)) for one in texts]))
        return round(nats / math.log(2) / len("".join(texts).encode()), 4)

    found = {"tokens": len(ids("".join(text_lines(dev))))}
    with torch.no_grad(), FastLinears():
        found |= {"new": bits(passages(dev, 2 * count)), "old": bits(passages(old, count))}
        found["copied"] = [
            sum(hit for _, hit in answers(model, [(ids(a + one + b), ids(one)) for one in words]))
            for a, b in COPY_PROMPTS
        ]
        for question in QUESTIONS if tokenizer.chat_template else ():
            chat = [{"role": "user", "content": question}]
            asked = tokenizer.apply_chat_template(
                chat, add_generation_prompt=True, return_tensors="pt"
            )
            answer = model.generate(**asked, max_new_tokens=40, do_sample=False)[0]
            found[question] = tokenizer.decode(answer[asked["input_ids"].shape[1] :])
    return found


def main(model, text, dev, old, out, baselines, count, flags):
    record = out / "scores.json"
    known = json.loads(record.read_text()) if record.exists() else {}

    def keep(name, found):
        known[name] = found
        record.write_text(json.dumps(known, indent=1))
        print(f"{name}: {found}", flush=True)

    if "seconds" not in known:
        if (out / "adapt").exists():
            raise SystemExit(f"{out}/adapt would resume, and its time be too short; delete it")
        began = time.process_time()
        if status := command(["adapt", model, f"--text={text}", f"--out={out}/adapt", *flags]):
            raise SystemExit(status)
        keep("seconds", round(time.process_time() - began, 1))
    before, after = map(AutoTokenizer.from_pretrained, (model, out / "adapt/model"))
    new = [after.decode([at]) for at in range(len(before), len(after))]
    words = [one for one in new if re.fullmatch(r" \w+", one)]
    words = random.Random(0).sample(words, min(count, len(words)))
    print(f"{len(new)} new tokens; {len(words)} that begin a word are tested for copying.")
    for name, folder in {"original": model, "adapt": out / "adapt/model"}.items():
        keep(name, known.get(name) or scores(folder, dev, old, words, count))
    for trained in baselines:
        if (name := f"resize, {trained}") not in known:
            steps = train_baseline(model, after, text, trained, known["seconds"], out / trained)
            keep(name, {"steps": steps, **scores(out / trained, dev, old, words, count)})


def run_tiny(folder):
    name, text = str(tiny.model(folder)), folder / "new.txt"
    text.write_text(tiny.text(folder).read_text().replace("is", "ist sehr"))
    flags = ["--steps=2", "--length=16", "--evals=1", "--eval-size=4"]
    main(name, text, text, tiny.text(folder), folder, ["rows"], 4, flags)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("model", nargs="?", default="EleutherAI/pythia-70m")
    parser.add_argument("--text", type=Path, help="the new language, to train on")
    parser.add_argument("--dev", type=Path, help="the new language, to score on")
    parser.add_argument("--old", type=Path, help="the old language, to score on")
    parser.add_argument("--out", type=Path, default=Path("runs/extending"))
    parser.add_argument("--baselines", nargs="*", choices=RATES, default=["all"])
    parser.add_argument("--count", type=int, default=50, help="of words, and of old passages")
    parser.add_argument("--tiny", action="store_true", help="only check that it runs")
    given, others = parser.parse_known_args()
    if vars(given).pop("tiny"):
        with tempfile.TemporaryDirectory() as home:
            run_tiny(Path(home))
    elif not (given.text and given.dev and given.old):
        parser.error("--text, --dev and --old are needed")
    else:
        main(**vars(given), flags=others)
