"""A tiny chat model, with a text and settings to adapt it by."""

import copy
import random

import torch
import transformers as hf

from dualprocess.studies import AdaptSettings
from tests.forgetting.tokenizer_families import OLD, trained

SHAPE = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1}
SHAPE |= {"num_attention_heads": 2, "num_key_value_heads": 2}
SMALL = {"steps": 4, "batch": 4, "length": 24, "evals": 1, "eval_size": 8, "quiet": True}
TEMPLATE = "{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}<|stop|>{% endfor %}"
MARKERS = ["<|turn|>", "<|stop|>"]
CHAT = [{"role": "user", "content": "Haus 12, für's Garten"}]


def lines(count=200):
    draw = random.Random(0)
    return [" ".join(draw.choices([*OLD, "Haus", "für", "Garten"], k=9)) for _ in range(count)]


def chat_model(folder, family="llama", **options):
    """In bf16, with two stop tokens and settings for sampling."""
    tokenizer = copy.deepcopy(trained("Qwen2" if family == "qwen2" else "GPT2"))
    tokenizer.add_tokens(MARKERS, special_tokens=True)
    tokenizer.chat_template = TEMPLATE
    ids = {"vocab_size": len(tokenizer), "bos_token_id": None, "eos_token_id": 0}
    torch.manual_seed(0)
    model = hf.AutoModelForCausalLM.from_config(
        hf.AutoConfig.for_model(family, **SHAPE, **ids, **options), dtype=torch.bfloat16
    )
    stops = [tokenizer.eos_token_id, len(tokenizer) - 1]
    model.generation_config = hf.GenerationConfig(eos_token_id=stops, do_sample=True, top_p=0.8)
    for part in (model, tokenizer):
        part.save_pretrained(folder / "model")
    (folder / "text.txt").write_text("\n".join(lines()), "utf-8")
    return model, tokenizer


def settings(folder, **changes):
    given = {"models": folder / "model", "text": folder / "text.txt"}
    return AdaptSettings(**SMALL | given | changes)


def stream(out):
    (file,) = out.glob("tokens/*/train.bin")
    return torch.frombuffer(bytearray(file.read_bytes()), dtype=torch.int32).tolist()
