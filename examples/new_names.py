"""A plain GRU with a copy head learns Python, and completes a name that it never saw."""

import runpy
import sys
import tempfile
from collections import Counter
from pathlib import Path

import torch
from torch import nn

from dualprocess import CopyHead

VOCAB, WIDTH, LENGTH, UNKNOWN = 1_000, 128, 64, 0
STEPS = int(sys.argv[1]) if sys.argv[1:] else 600


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.output = nn.Embedding(VOCAB, WIDTH), nn.Linear(WIDTH, VOCAB)
        self.body, self.head = nn.GRU(WIDTH, WIDTH, batch_first=True), CopyHead(WIDTH, unknown=0)

    def forward(self, tokens):
        hidden, _ = self.body(self.table(tokens.where(tokens < VOCAB, UNKNOWN)))
        return self.head(hidden, self.output(hidden), tokens)  # The head sees the true tokens.


with tempfile.TemporaryDirectory() as folder:
    runpy.run_path(Path(__file__).with_name("python_symbols.py"))["write"](Path(folder))
    symbols = Path(folder, "train.txt").read_text("utf-8").split()

prompt = "def load ( self , frobnitz ) : ; { self . frobnitz =".split()  # noqa: SIM905
# Every symbol has an id of its own, but only the commonest have a row.
names = ["<new>", *(symbol for symbol, _ in Counter(symbols).most_common()), "frobnitz"]
ids = {symbol: number for number, symbol in enumerate(names)}
stream = torch.tensor([ids[symbol] for symbol in symbols])

torch.manual_seed(0)
model = Decoder()
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
for step in range(STEPS):
    batch = stream[torch.randint(len(stream) - LENGTH, (16, 1)) + torch.arange(LENGTH + 1)]
    loss = model(batch[:, :-1]).losses(batch[:, 1:]).mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if step % 100 == 0:
        print(f"step {step}: loss {loss.item():.2f}")

odds = model(torch.tensor([[ids[symbol] for symbol in prompt]]))
print(*prompt, "...")
for token, chance in zip(*(part[0, -1].tolist() for part in odds.top(3)), strict=True):
    print(f"{chance:6.1%} {names[token]}")
print(f"{odds.new[0, -1].item():6.1%} something new")
