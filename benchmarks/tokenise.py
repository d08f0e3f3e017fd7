"""From a text file to tokens on disk, against `tokenizers` alone on the same file.

    python benchmarks/tokenise.py [FILE] [--megabytes 8]

Without a FILE, the text is made of random words. Times are CPU time. The baseline reads the lines,
encodes them in batches without offsets, and writes their ids: the least that the library allows.
Ours also checks every line, fingerprints the text and keeps the held-out end out of training.
"""

import argparse
import random
import string
import tempfile
import time
from array import array
from itertools import accumulate, islice
from pathlib import Path
from statistics import median

from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from dualprocess.studies import PretrainSettings
from dualprocess.training.launch import Launch
from dualprocess.training.new_tokens import ClosedVocabulary

VOCAB = 8_000


def write_text(file, megabytes):
    draw = random.Random(0)
    words = ["".join(draw.choices(string.ascii_lowercase, k=2 + n % 7)) for n in range(20_000)]
    zipf = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
    with file.open("w") as text:
        while text.tell() < megabytes * 1e6:
            print(*draw.choices(words, cum_weights=zipf, k=draw.randrange(5, 80)), file=text)
    return file


def ours(file, out, tokenizer=None):
    began = time.process_time()
    settings = PretrainSettings(text=file, tokenizer=tokenizer, causal=True, batch=1, quiet=True)
    data = ClosedVocabulary(settings, Launch(settings, out, "cpu"), causal=True).data()
    return time.process_time() - began, data.train.file.parent


def theirs(file, out):
    """The seconds to train a tokenizer, and then to encode with it."""
    began = time.process_time()
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCAB, min_frequency=2, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train([str(file)], trainer)
    trained = time.process_time()
    with file.open(encoding="utf-8") as lines, out.open("wb") as ids:
        while batch := [line.strip() for line in islice(lines, 1_000)]:
            for found in tokenizer.encode_batch_fast(batch, add_special_tokens=False):
                array("i", found.ids).tofile(ids)
    return trained - began, time.process_time() - trained


def main(file, megabytes, rounds, tiny):
    with tempfile.TemporaryDirectory() as name:
        folder, found = Path(name), {"a new tokenizer": [], "a given tokenizer": []}
        file = file or write_text(folder / "text.txt", 0.02 if tiny else megabytes)
        for turn in range(1 if tiny else rounds):
            training, encoding = theirs(file, folder / "ids.bin")
            seconds, tokenizer = ours(file, folder / f"new-{turn}")
            found["a new tokenizer"].append((seconds, training + encoding))
            seconds, _ = ours(file, folder / f"given-{turn}", tokenizer)
            found["a given tokenizer"].append((seconds, encoding))
        size = f"{file.stat().st_size / 1e6:.0f} MB"
    for case, pairs in found.items():
        seconds, ratio = median(a for a, _ in pairs), median(a / b for a, b in pairs)
        print(
            f"=> Tokenising {size} with {case}: {seconds:.0f} CPU-s, {ratio:.2f} times `tokenizers`"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?", type=Path, help="plain text in UTF-8")
    parser.add_argument("--megabytes", type=float, default=8)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tiny", action="store_true", help="only check that it runs")
    main(**vars(parser.parse_args()))
