"""Pretraining and fine-tuning real language models. Its public calls are in `studies`.

Settings become plans, whose stages each have their parameters, batches and loss. `Trainer` runs
them.
"""
