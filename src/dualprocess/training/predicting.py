"""What comes next after a line, by a causal model that one of the commands saved."""

import unicodedata
from collections.abc import Collection, Iterable, Iterator, KeysView, Sequence
from os import PathLike
from pathlib import Path
from typing import Self

import torch
from tokenizers.models import WordLevel
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM, PreTrainedModel, PreTrainedTokenizerBase

from ..common.answers import Answer, Guess
from ..common.devices import advising_on_memory, resolve_device
from ..common.errors import InputError
from ..common.labels import IGNORED
from ..corpora.queries import Query
from ..corpora.symbols import Line, line_ids, splitter
from ..forgetting.outputs import undisturbed
from ..models.framing import frame_of
from ..models.loading import fetch, load_model
from ..models.network import Network
from ..models.open_model import NEW, OpenModel, ordinary, true_ids
from ..models.predictions import predict
from ..models.products import FastLinears
from ..models.series import Checkpoint
from ..results.folder_format import MODEL

_TOKENS_AT_A_TIME, _LINES_AT_A_TIME = 4_096, 256


class DecoderPredictor:
    """Special tokens are never predicted, so the chances of all others and `new` add up to 1."""

    def __init__(
        self, model: PreTrainedModel | OpenModel, tokenizer: PreTrainedTokenizerBase, length: int
    ) -> None:
        self._model, self._tokenizer, self._length = model, tokenizer, length
        self._known = ordinary(tokenizer.get_vocab(), tokenizer.all_special_ids)
        self._split = splitter(self._known)
        self._frame = frame_of(tokenizer, causal=True)
        self._device = next(model.parameters()).device

    @property
    def symbols(self) -> KeysView[str]:
        """The symbols that it knows by name. A model of subwords has none."""
        return (self._known if isinstance(self._model, OpenModel) else {}).keys()

    @classmethod
    @advising_on_memory("choose a --device with more")
    def load(cls, folder: str | PathLike[str], *, device: str = "auto") -> Self:
        """The model of a results folder, its `model/`, or one of its `checkpoints/step-N/`."""
        path = _model_folder(Path(folder).expanduser())
        place = resolve_device(device)
        files = fetch(Checkpoint(str(folder), str(path), True), tokenizer=None, allow_pickle=False)
        if not files.is_decoder:
            raise InputError(f"{folder} holds a masked model; predict needs one trained --causal")
        model = load_model(files, AutoModelForCausalLM, place, adds_copy_head=True)
        tokenizer = files.tokenizer
        facts = getattr(model.config, "dualprocess", {})
        length = facts.get("length") or Network(model, tokenizer, decoder=True).max_tokens
        if isinstance(tokenizer.backend_tokenizer.model, WordLevel):
            model = OpenModel.restore(model, tokenizer, path)
        return cls(model.to(place), tokenizer, length)

    @advising_on_memory("choose a --device with more")
    def __call__(self, lines: Iterable[Line], *, top: int = 10) -> list[Answer]:
        is_open = isinstance(self._model, OpenModel)
        read = [self._symbols(line) if is_open else (self._subwords(line), []) for line in lines]
        answers: dict[int, Answer] = {}
        in_float32 = torch.autocast(self._device.type, enabled=False)
        with undisturbed(self._model), torch.no_grad(), in_float32:
            for group in _groups([len(ids) for ids, _ in read]):
                rows = [torch.tensor(read[at][0], device=self._device) for at in group]
                tokens = pad_sequence(rows, batch_first=True, padding_value=read[group[0]][0][0])
                ends = tokens.new_tensor([len(row) - 1 for row in rows])
                asked = torch.arange(tokens.shape[1], device=self._device) == ends[:, None]
                found = (part.tolist() for part in self._likeliest(tokens, asked, top))
                for at, best, chances, new in zip(group, *found, strict=True):
                    guesses = [
                        Guess(token=self._name(token, read[at][1]), probability=_rounded(chance))
                        for token, chance in zip(best, chances, strict=True)
                        if chance > 0
                    ]
                    answers[at] = Answer(next=guesses, new=_rounded(new))
        return [answers[at] for at in range(len(read))]

    def answer(
        self,
        queries: Sequence[Query],
        top: int,
        exclude_seen: bool,
        allowed: Collection[str] | None,
    ) -> list[Answer]:
        lines = [
            query.text if isinstance(query.line, tuple) and not self.symbols else query.line
            for query in queries
        ]
        if not exclude_seen and allowed is None:
            return self(lines, top=top)
        answers = []
        for line in map(self._named, lines):
            left_out = set(line if exclude_seen else ())
            (answer,) = self(
                [line], top=top + len(left_out) if allowed is None else len(self._known) + len(line)
            )
            guesses = [guess for guess in answer["next"] if guess["token"] not in left_out]
            kept = [guess for guess in guesses if allowed is None or guess["token"] in allowed]
            answers.append(Answer(next=kept[:top], new=answer["new"]))
        return answers

    def _named(self, line: Line) -> list[str]:
        return line_ids(line, self._split, self._known)

    def _symbols(self, line: Line) -> tuple[list[int], list[str]]:
        ids, names = true_ids(self._named(line)[1 - self._length :], self._known)
        return [*self._frame.separator, *ids], names

    def _subwords(self, line: Line) -> list[int]:
        options = {"add_special_tokens": False, "verbose": False}
        ids = self._tokenizer(_tidied(line), **options)["input_ids"]
        opening, _, separator = self._frame
        room = self._length - len(opening)
        return [*opening, *ids[-room:]] if opening else [*separator, *ids][-room:]

    def _likeliest(self, tokens: Tensor, asked: Tensor, top: int) -> tuple[Tensor, Tensor, Tensor]:
        """The ids and their chances, each `[lines, top]`, and `new`."""
        if isinstance(self._model, OpenModel):
            odds = self._model.odds(tokens, asked)
            best, chances, new = *odds.top(top), odds.new
        else:
            batch = {"input_ids": tokens, "labels": tokens.where(asked, IGNORED)}
            with FastLinears():
                logits, labels = predict(self._model, batch)
            ids = tokens.new_tensor(sorted(self._known.values()))
            ids = ids[ids < logits.shape[1]]
            shares = logits[labels != IGNORED][:, ids].float().softmax(1)
            chances, columns = shares.topk(min(top, len(ids)))
            best, new = ids[columns], chances.new_zeros(len(chances))  # Subwords spell anything.
        if new.isnan().any() or chances.isnan().any():
            raise InputError(
                "the model's answers are not numbers; its training diverged, so lower --lr"
            )
        return best, chances, new

    def _name(self, token: int, new: list[str]) -> str:
        return new[token - NEW] if token >= NEW else token_text(self._tokenizer, token)


def token_text(tokenizer: PreTrainedTokenizerBase, token: int) -> str:
    """A symbol, or what a subword adds to a text, with any space before it."""
    name = str(tokenizer.convert_ids_to_tokens(token))
    if isinstance(tokenizer.backend_tokenizer.model, WordLevel):
        return name
    return tokenizer.convert_tokens_to_string(["a", name])[1:]  # Some drop a text's first space.


def _model_folder(path: Path) -> Path:
    for folder in (path, path / MODEL):
        if (folder / "config.json").is_file():
            return folder
    if not path.is_dir():
        raise InputError(f"{path} is no folder; name the --out of fit, pretrain, finetune or adapt")
    if inner := sorted(path.glob("*/config.json")) or sorted(path.glob("*/*/config.json")):
        raise InputError(f"{path} has no {MODEL}/; finish its run, or name {inner[-1].parent}")
    raise InputError(f"{path} holds no trained model")


def _groups(sizes: list[int]) -> Iterator[list[int]]:
    """The lines' numbers, with like lengths together."""
    order = sorted(range(len(sizes)), key=lambda at: -sizes[at])
    while order:
        count = min(max(_TOKENS_AT_A_TIME // sizes[order[0]], 1), _LINES_AT_A_TIME)
        yield order[:count]
        del order[:count]


def _tidied(text: object) -> str:
    """A line, as the readers of training text leave it."""
    if not isinstance(text, str):
        raise InputError(f"a line must be text, not {type(text).__name__}")
    return unicodedata.normalize("NFC", text.strip())


def _rounded(chance: float) -> float:
    return float(f"{chance:.6g}")
