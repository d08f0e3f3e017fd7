"""What `predict` says about a line, whichever kind of model is asked."""

from typing import TypedDict

STREAM_MODEL = "stream.safetensors"
"""The file in the `model/` of a fit."""


class Guess(TypedDict):
    token: str
    probability: float


class Answer(TypedDict):
    next: list[Guess]
    new: float
