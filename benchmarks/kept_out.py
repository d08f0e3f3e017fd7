"""Does `tokens` find the tokens that were kept out of training?

    python benchmarks/kept_out.py TEXT

Small models train on the text's 2,000 commonest words, less 40 that are chosen by lot. Their
tokenizer has no byte, padding or unreachable row that could show what an unused one looks like.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import tiny
import torch
import transformers
from sklearn.metrics import roc_auc_score
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from dualprocess.auditing.settings import TokensSettings
from dualprocess.auditing.study import tokens
from dualprocess.corpora.lines import read_lines
from dualprocess.models.loading import hushed
from dualprocess.models.predictions import mean_loss

IS_TINY = "--tiny" in sys.argv
VOCAB, KEPT_OUT, STEPS, BATCH, LENGTH = (50, 4, 2, 2, 8) if IS_TINY else (2_000, 40, 400, 16, 32)
SEED = 1
SPECIAL = {"pad_token": "[PAD]", "unk_token": "[UNK]", "mask_token": "[MASK]"}
SIZE = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}


def tokenized(path):
    lines = [line.text for line in read_lines(path)][:10_000]
    core = Tokenizer(models.WordLevel(unk_token="[UNK]"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    trainer = trainers.WordLevelTrainer(vocab_size=VOCAB, special_tokens=[*SPECIAL.values()])
    core.train_from_iterator(lines, trainer)
    stream = torch.tensor([token for one in core.encode_batch(lines) for token in one.ids])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, **SPECIAL), stream


def trained(family, tied, stream, mask):
    torch.manual_seed(SEED)
    config = transformers.AutoConfig.for_model(
        family, vocab_size=VOCAB, tie_word_embeddings=tied, intermediate_size=256, **SIZE
    )
    masked = family == "bert"
    auto = transformers.AutoModelForMaskedLM if masked else transformers.AutoModelForCausalLM
    model = auto.from_config(config)
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    for _ in range(STEPS):
        ids = stream[torch.randint(len(stream) - LENGTH, (BATCH, 1)) + torch.arange(LENGTH + 1)]
        batch = {"input_ids": ids[:, :-1], "labels": ids[:, 1:]}
        if masked:
            hidden = torch.rand(ids.shape) < 0.3
            batch = {"input_ids": ids.masked_fill(hidden, mask), "labels": ids.where(hidden, -100)}
        mean_loss(model, batch).backward()
        optimizer.step()
        optimizer.zero_grad()
    return model


def main(path):
    tokenizer, stream = tokenized(Path(path))
    chosen = np.random.default_rng(SEED).choice(range(len(SPECIAL), VOCAB), KEPT_OUT, replace=False)
    stream = stream[~np.isin(stream, chosen)]
    print(f"model, tied, AUC, of the worst {KEPT_OUT}, undertrained: kept out, others")
    for family, tied in (("gpt2", True), ("llama", False), ("bert", True), ("bert", False)):
        with tempfile.TemporaryDirectory() as folder:
            trained(family, tied, stream, tokenizer.mask_token_id).save_pretrained(folder)
            tokenizer.save_pretrained(folder)
            table = tokens(TokensSettings(model=folder, quiet=True), out=Path(folder, "out"))
        table = table[table["kind"] == "ordinary"]
        truth = table["id"].isin(chosen)
        worst = truth[table["score"].nlargest(KEPT_OUT).index].sum()
        flagged = [int(table["undertrained"][which].sum()) for which in (truth, ~truth)]
        print(family, tied, f"{roc_auc_score(truth, table['score']):.3f}", worst, *flagged)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, hushed():
        main(tiny.text(scratch) if IS_TINY else sys.argv[1])
