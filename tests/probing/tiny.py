"""Tiny random models of several families, their tokenizers, and a toy treebank."""

import random
import string
from functools import cache

import tokenizers as tk
import torch
import transformers

from dualprocess.models.network import Network, Unseen
from dualprocess.probing.vectors import Vectors, extract

CPU = torch.device("cpu")
NOUNS = [start + end for start in "bcdfgh" for end in ("og", "at", "umplet")]
ADJECTIVES = [start + end for start in "jklmnp" for end in ("ig", "ery")]
_TEXT = [
    " ".join(
        [
            "The the is are . , All all Therefore",
            *string.ascii_letters,
            *NOUNS[::3],
            *NOUNS[1::3],
            *ADJECTIVES,
        ]
    )
] * 3
_SIZE = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
_FULL = {**_SIZE, "intermediate_size": 24, "max_position_embeddings": 40}
FAMILIES = {
    "bert": ("wordpiece", _FULL),
    "roberta": ("bytes and ends", _FULL),
    "albert": ("pieces", {**_FULL, "embedding_size": 8}),
    "distilbert": ("wordpiece", {**_SIZE, "hidden_dim": 24, "max_position_embeddings": 40}),
    "modernbert": ("bytes and ends", _FULL),
    "t5": ("pieces", {"d_model": 16, "num_layers": 2, "num_heads": 2, "d_ff": 24, "d_kv": 8}),
    "gpt2": ("bytes", {**_SIZE, "max_position_embeddings": 40}),
    "gpt_neox": ("bytes", _FULL),
    "llama": ("pieces", _FULL),
    "gemma3_text": ("pieces", {**_FULL, "head_dim": 8, "num_key_value_heads": 2}),
    "opt": ("bytes", {**_SIZE, "ffn_dim": 24, "word_embed_proj_dim": 8}),
}
DECODERS = ("gpt2", "gpt_neox", "llama", "gemma3_text", "opt")
TOKENIZERS = ("wordpiece", "bytes", "bytes and ends", "pieces")


@cache
def tokenizer(kind):
    """WordPiece as in BERT, byte-level BPE as in GPT-2 or RoBERTa, or SentencePiece's spaces."""
    specials = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    if kind == "wordpiece":
        pieces = sorted({*_TEXT[0].lower().split(), *(f"##{c}" for c in string.ascii_lowercase)})
        vocabulary = {piece: number for number, piece in enumerate(specials + pieces)}
        core = tk.Tokenizer(tk.models.WordPiece(vocabulary, unk_token="<unk>"))
        core.normalizer = tk.normalizers.BertNormalizer()
        core.pre_tokenizer = tk.pre_tokenizers.BertPreTokenizer()
    else:
        core = tk.Tokenizer(tk.models.BPE(unk_token="<unk>"))
        bytewise = kind.startswith("bytes")
        if bytewise:
            core.pre_tokenizer = tk.pre_tokenizers.ByteLevel(add_prefix_space=False)
            core.decoder = tk.decoders.ByteLevel()
        else:
            core.pre_tokenizer, core.decoder = (
                tk.pre_tokenizers.Metaspace(),
                tk.decoders.Metaspace(),
            )
        alphabet = tk.pre_tokenizers.ByteLevel.alphabet() if bytewise else []
        trainer = tk.trainers.BpeTrainer(
            special_tokens=specials, initial_alphabet=alphabet, show_progress=False
        )
        core.train_from_iterator(_TEXT, trainer)
    if kind == "bytes and ends":
        core.post_processor = tk.processors.RobertaProcessing(
            ("</s>", 2), ("<s>", 0), add_prefix_space=False
        )
    elif kind != "bytes":
        ends = [("<s>", 0), ("</s>", 2)]
        core.post_processor = tk.processors.TemplateProcessing("<s> $A </s>", special_tokens=ends)
    names = ("bos_token", "pad_token", "eos_token", "unk_token", "mask_token")
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, **dict(zip(names, specials, strict=True))
    )


def model(family="bert", seed=0, **changes):
    kind, sizes = FAMILIES[family]
    ids = {"pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
    options = {"vocab_size": len(tokenizer(kind)), **ids, **sizes, **changes}
    config = transformers.AutoConfig.for_model(family, **options)
    auto = transformers.AutoModelForCausalLM if family in DECODERS else transformers.AutoModel
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return auto.from_config(config)


def network(family="bert", seed=0, **changes):
    words = tokenizer(FAMILIES[family][0])
    return Network(model(family, seed, **changes), words, decoder=family in DECODERS)


def save(folder, family="bert", seed=0, **changes):
    model(family, seed, **changes).save_pretrained(folder)
    tokenizer(FAMILIES[family][0]).save_pretrained(folder)
    return folder


def vectors_of(network, wanted, file, folder):
    """Run the pass into the open `file`."""
    vectors = Vectors(file, CPU)
    unseen = Unseen(network, "init", 0)
    extract(network, wanted, unseen, vectors, scratch=folder, advance=lambda share: None)
    return vectors


def write_corpora(folder, count=60, seed=0):
    """The same sentences as CoNLL-U, as trees and with entity tags."""
    draw = random.Random(seed)
    texts = dict.fromkeys(["toy.conllu", "toy.mrg", "toy.iob2"], "")
    for _ in range(count):
        before, noun = draw.choices(ADJECTIVES, k=draw.randint(0, 2)), draw.choice(NOUNS)
        after, at = draw.choice(ADJECTIVES), len(before) + 2
        rows = [
            ("The", "DET", "DT", at, "det"),
            *((word, "ADJ", "JJ", at, "amod") for word in before),
            (noun, "NOUN", "NN", at + 2, "nsubj"),
            ("is", "AUX", "VBZ", at + 2, "cop"),
            (after, "ADJ", "JJ", 0, "root"),
            (".", "PUNCT", ".", at + 2, "punct"),
        ]
        for number, (word, coarse, fine, head, label) in enumerate(rows, 1):
            texts["toy.conllu"] += (
                f"{number}\t{word}\t_\t{coarse}\t{fine}\t_\t{head}\t{label}\t_\t_\n"
            )
            texts["toy.iob2"] += f"{word} {'B-PET' if word.endswith('og') else 'O'}\n"
        leaves = [f"({row[2]} {row[0]})" for row in rows]
        phrase, (verb, adjective, stop) = " ".join(leaves[:at]), leaves[at:]
        texts["toy.mrg"] += f"( (S (NP-SBJ {phrase}) (VP {verb} (ADJP {adjective})) {stop}) )"
        texts = {name: text + "\n" for name, text in texts.items()}
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        (folder / name).write_text(text)
    return [folder / name for name in texts]
