"""A stock BERT under `transformers.Trainer` learns the synthetic task, with and without forgetting.

Only with the callback does it answer for tokens that it never saw in training (`unseen`).
"""

import argparse
import tempfile

import torch
from transformers import BertConfig, BertForMaskedLM, Trainer, TrainingArguments, set_seed

from dualprocess.integrations.transformers import ForgettingCallback
from dualprocess.synthetic import Task

BATCH = 64
METRICS = ("val", "unseen", "tail_in_context", "frequent_in_weights")


def train(task, steps, callbacks):
    set_seed(task.seed)
    config = BertConfig(
        **task.config,
        hidden_size=64,
        num_hidden_layers=2,
        num_attention_heads=1,
        intermediate_size=128,
        max_position_embeddings=7,
        hidden_dropout_prob=0,
        attention_probs_dropout_prob=0,
    )
    model = BertForMaskedLM(config)
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder,
            max_steps=steps,
            per_device_train_batch_size=1,  # An "example" is the number of a whole batch.
            learning_rate=1e-3,
            lr_scheduler_type="constant",
            weight_decay=0.01,
            logging_steps=200,
            save_strategy="no",
            dataloader_pin_memory=torch.cuda.is_available(),
            seed=task.seed,
        )
        Trainer(
            model,
            arguments,
            train_dataset=range(steps),
            data_collator=lambda numbers: task.batch(numbers[0], BATCH),
            callbacks=callbacks,
        ).train()
    return task.evaluate(model)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    task = Task(vocab=200, alpha=1.5, ambiguity=0.1, seed=args.seed)
    callback = ForgettingCallback(every=1, std="init", keep=task.keep(), seed=args.seed)
    results = {
        "without": train(task, args.steps, []),
        "with": train(task, args.steps, [callback]),
    }
    print("\ncallback", *(f"{name:>20}" for name in METRICS))
    for run, metrics in results.items():
        print(f"{run:8}", *(f"{metrics[name]:20.2f}" for name in METRICS))


if __name__ == "__main__":
    main()
