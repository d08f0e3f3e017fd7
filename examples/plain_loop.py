"""Selective forgetting in a plain PyTorch loop, watched by a monitor.

Run it again with --no-forgetting, and compare `unseen_loss`.
"""

import argparse

import torch
from transformers import BertConfig, BertForMaskedLM

from dualprocess import Forgetting, Monitor, frequent_tokens
from dualprocess.synthetic import Task

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=600)
parser.add_argument("--no-forgetting", action="store_true")
args = parser.parse_args()

task = Task(vocab=200, alpha=1.5)
batches = [task.batch(step, 64) for step in range(args.steps)]
held_out = [task.batch(args.steps, 1000)]

torch.manual_seed(0)
config = BertConfig(
    **task.config,
    hidden_size=64,
    num_hidden_layers=2,
    num_attention_heads=1,
    intermediate_size=128,
    hidden_dropout_prob=0,
    attention_probs_dropout_prob=0,
)
model = BertForMaskedLM(config)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)

common = frequent_tokens(batches, top=6)
forgetting = Forgetting(model, optimizer, every=1, std="init", keep=common)
monitor = Monitor(model, held_out, head=common, std="init")

for step, batch in enumerate(batches):
    if not args.no_forgetting:
        forgetting.before_step(step)
    model(**batch).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if (step + 1) % 200 == 0 or step + 1 == args.steps:
        print(step + 1, *(f"{name}={loss:.2f}" for name, loss in monitor.measure().items()))
