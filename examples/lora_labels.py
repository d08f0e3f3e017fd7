"""LoRA, with frozen embeddings, learns to answer with added tokens. It needs peft.

python examples/lora_labels.py [MODEL]
"""

import sys

import peft
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from dualprocess import add_tokens

name = sys.argv[1] if sys.argv[1:] else "HuggingFaceTB/SmolLM2-135M"
KINDS = {  # Five words of each kind to train on, and three to test on.
    "<animal>": "dog cat horse sheep lion rabbit wolf goat",
    "<colour>": "red blue green yellow purple pink brown grey",
    "<country>": "France Japan Brazil Egypt Canada Spain India Kenya",
    "<tool>": "hammer drill wrench shovel chisel pliers screwdriver axe",
}
for way in ("resize_token_embeddings", "add_tokens"):
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    if way == "add_tokens":
        add_tokens(model, list(KINDS), tokenizer=tokenizer)
    else:
        model.resize_token_embeddings(len(tokenizer) + tokenizer.add_tokens(list(KINDS)))
    model = peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear"))
    labels = torch.tensor(tokenizer.convert_tokens_to_ids(list(KINDS)))
    columns = zip(*map(str.split, KINDS.values()), strict=True)
    batches = [
        tokenizer([f"The {w} is" for w in ws], padding=True, return_tensors="pt") for ws in columns
    ]
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    for batch in batches[:5] * 8:
        torch.nn.functional.cross_entropy(model(**batch).logits[:, -1], labels).backward()
        optimizer.step(), optimizer.zero_grad()
    right = sum(int((model(**b).logits[:, -1].argmax(1) == labels).sum()) for b in batches[5:])
    print(f"{way}: {right} of 12 held-out words get their label")
