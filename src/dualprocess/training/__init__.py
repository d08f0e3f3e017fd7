"""Pretraining and fine-tuning real language models. Its public calls are in `studies`."""
