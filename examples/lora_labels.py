"""LoRA, with frozen embeddings, learns to answer with added tokens. It needs peft."""

import sys

import peft
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from dualprocess import add_tokens

name = sys.argv[1] if sys.argv[1:] else "HuggingFaceTB/SmolLM2-135M"
LABELS = ["<animal>", "<colour>", "<country>", "<tool>"]
TRAIN = "dog red France hammer, cat blue Japan drill, cow green Peru wrench, lion pink Egypt axe"
TEST = "rabbit purple Spain pliers, wolf brown India screwdriver, goat grey Kenya chisel"


def scores(words):
    prompts = tokenizer([f"The {word} is" for word in words.split()], padding=True)
    return model(**prompts.convert_to_tensors("pt"), logits_to_keep=1).logits[:, -1]


for way in ("resize_token_embeddings", "add_tokens"):
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    if way == "add_tokens":
        add_tokens(model, LABELS, tokenizer=tokenizer)
    else:
        model.resize_token_embeddings(len(tokenizer) + tokenizer.add_tokens(LABELS))
    model = peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear"))
    labels = torch.tensor(tokenizer.convert_tokens_to_ids(LABELS))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    for words in TRAIN.split(",") * 10:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(scores(words), labels).backward()
        optimizer.step()
    right = sum(int((scores(words).argmax(1) == labels).sum()) for words in TEST.split(","))
    print(f"{way}: {right} of 12 held-out words get their label")
