"""Time `tokens` without prompts on a table of 150,000 rows, against loading the model.

python benchmarks/tokens.py
"""

import itertools
import string
import sys
import tempfile
import time
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from dualprocess.models.loading import fetch, load
from dualprocess.models.series import find_checkpoints
from dualprocess.report import build
from dualprocess.studies import TokensSettings, tokens

ROWS, WIDTH = (1_000, 64) if "--tiny" in sys.argv else (150_000, 2_048)


def save(folder):
    """Byte-level BPE over all short strings of letters, and a random untied model of one layer."""
    pieces, merges = sorted(pre_tokenizers.ByteLevel.alphabet()), []
    strings = (itertools.product(string.ascii_lowercase, repeat=size) for size in (2, 3, 4))
    for *start, last in itertools.islice(itertools.chain(*strings), ROWS - 500):
        merges.append(("".join(start), last))
    pieces += map("".join, merges)
    core = Tokenizer(models.BPE({piece: at for at, piece in enumerate(pieces)}, merges))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    transformers.PreTrainedTokenizerFast(tokenizer_object=core).save_pretrained(folder)
    sizes = {"hidden_size": WIDTH, "num_hidden_layers": 1, "intermediate_size": 64}
    config = transformers.LlamaConfig(vocab_size=ROWS, **sizes)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def main():
    with tempfile.TemporaryDirectory() as folder:
        save(folder)
        (checkpoint,), out = find_checkpoints([folder]), Path(folder, "out")

        def loaded():
            files = fetch(checkpoint, tokenizer=None, allow_pickle=False)
            return load(files, torch.device("cpu"), with_head=True)

        loading = seconds(loaded)
        settings = TokensSettings(model=folder, verify=0, quiet=True)
        whole = seconds(lambda: tokens(settings, out=out, device="cpu"))
        page = seconds(lambda: build(out))
    print(
        f"=> `tokens` on {ROWS:,} rows of {WIDTH:,}, without prompts: {whole - loading:.1f} s "
        f"beyond loading, of which the page takes {page:.1f} s"
    )


if __name__ == "__main__":
    main()
