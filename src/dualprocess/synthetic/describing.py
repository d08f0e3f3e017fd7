"""What the report shows of a model at work: a few answers, and its attention."""

from typing import Any

import numpy as np
import torch

from .engines import Engine
from .model import hidden_states
from .stack import Stack

_ATTENDED = ("frequent", "rare", "unseen")


def describe(
    stack: Stack, engine: Engine, size: int
) -> list[tuple[dict[str, Any], dict[str, np.ndarray]]]:
    """For each run, a note for the report, and `[layers, heads, from, to]` for some sentences."""
    examples, causal = [task.examples() for task in stack.tasks], stack.shape.causal
    inputs = [
        task.inputs(torch.stack([*sentences.values()]), causal=causal)
        for task, sentences in zip(stack.tasks, examples, strict=True)
    ]
    asked = torch.nn.utils.rnn.pad_sequence(inputs, batch_first=True)
    answers = engine.predict(stack.weights, asked).tolist()
    found = []
    for index, task in enumerate(stack.tasks):
        blank = {task.mask: "[start]" if causal else "[mask]"}
        cut, shown = task.length - task.answers, {}
        for place, (kind, sentence) in enumerate(examples[index].items()):
            parts = {"question": sentence[:cut].tolist(), "right": sentence[cut:].tolist()}
            parts |= {"given": answers[index][place], "read": inputs[index][place].tolist()}
            shown[kind] = {
                part: [blank.get(token) or task.word(token) for token in ids]
                for part, ids in parts.items()
            }
        guessing = {name: task.guessing(ids) for name, ids in task.sets(size).items()}
        note = {"about": task.about, "step": stack.step, "guessing": guessing, "examples": shown}
        maps = zip(shown, _attention(stack, index, inputs[index]), strict=False)
        found.append((note, {kind: weights for kind, weights in maps if kind in _ATTENDED}))
    return found


def _attention(stack: Stack, index: int, inputs: torch.Tensor) -> list[np.ndarray]:
    """Each sentence's attention weights. A model of the user's own shows none."""
    if stack.layout.module is not None:
        return []
    layers: list[torch.Tensor] = []
    weights = stack.layout.views(stack.weights[index, None])
    hidden_states(weights, inputs[None].to(stack.device), stack.layout, None, layers)
    return [*torch.cat(layers).permute(1, 0, 3, 2, 4).contiguous().cpu().numpy()]
