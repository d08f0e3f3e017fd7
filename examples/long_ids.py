"""Long ids as one token each, copied exactly. Arguments: a model, and the folder of its prior."""

import random
import sys
import uuid

from transformers import AutoModelForCausalLM, AutoTokenizer

from dualprocess import add_tokens

name = sys.argv[1] if sys.argv[1:] else "HuggingFaceTB/SmolLM2-135M"
model = AutoModelForCausalLM.from_pretrained(name, dtype="float32")
tokenizer, draw = AutoTokenizer.from_pretrained(name), random.Random(0)
goods = ["lamp", "chair", "kettle", "mirror", "carpet", "clock", "pillow", "ladder"]
orders = {good: str(uuid.UUID(int=draw.getrandbits(128))) for good in goods}
records = "".join(f"The order for the {good} is {order}.\n" for good, order in orders.items())


def ask(label):
    right = read = written = 0
    for good, order in orders.items():
        prompt = tokenizer(f"{records}\nAgain:\nThe order for the {good} is", return_tensors="pt")
        size, answer_size = prompt.input_ids.shape[1], len(tokenizer.encode(f" {order}"))
        ids = model.generate(**prompt, max_new_tokens=answer_size, do_sample=False, pad_token_id=0)
        right += tokenizer.decode(ids[0, size:]).strip() == order  # Decoding maps it back.
        read, written = read + size, written + answer_size
    print(f"{label}: {right} of {len(orders)} exact; {read} tokens read, {written} written")


ask("In pieces")
prior = sys.argv[2] if sys.argv[2:] else None  # The folder of `dualprocess prior`.
add_tokens(model, list(orders.values()), tokenizer=tokenizer, prior=prior)
ask("One token each")
