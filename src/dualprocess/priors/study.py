"""`prior`: from a trained model to a small file from which its new tokens are drawn."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from transformers import PreTrainedModel

from ..common.errors import InputError
from ..common.settings import recorded
from ..forgetting.prior import PRIOR_FILE, PRIOR_FOLDER, TokenPrior
from ..models.loading import signature
from ..models.network import Network
from ..results import Results
from ..training import starting
from ..training.data import vocabulary
from ..training.data.batches import Sequences
from ..training.launch import Launch
from ..training.model_config import outline
from ..training.plan import Model, RunPlan
from .examining import Examiner
from .learning import PriorStage
from .passages import Passages
from .settings import PriorSettings, trainer_settings

_LENGTH, _LEAST_LENGTH = 128, 16
_PROMPTS = 64


def prior(settings: PriorSettings, *, out: str | PathLike[str], device: str = "auto") -> Results:
    """Learn a model's prior into the results folder `out`, or resume that, and write the report."""
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise InputError("a prior is learnt by one process; run the command without a launcher")
    files = starting.pretrained_files(settings.model, None, allow_pickle=settings.allow_pickle)
    starting.check_tokenizer(files.tokenizer, settings.model, causal=files.is_decoder)
    shape = outline(files.config)
    length = min(_LENGTH, Network(shape, files.tokenizer, decoder=files.is_decoder).max_tokens)
    if length < _LEAST_LENGTH:
        raise InputError(
            f"{settings.model} reads only {length} tokens, too few to learn a prior from; "
            "add_tokens still works, with the fitted prior"
        )
    for_trainer = trainer_settings(settings, length)
    launch = Launch(for_trainer, out, device)
    launch.refuse_own_folder(files)
    digests = {
        "weights_digest": signature(files.weights.parent),
        "tokenizer_digest": vocabulary.digest(files.tokenizer),
    }

    def plan() -> list[RunPlan]:
        tokens = launch.tokens(digests["tokenizer_digest"], lambda: files.tokenizer)
        data = Sequences(tokens, for_trainer, causal=files.is_decoder)
        starting.check_fit(shape, data, length)
        stage = PriorStage(
            steps=range(settings.steps),
            lr=settings.lr,
            weight_decay=0.0,
            data=data,
            settings=settings,
            passages=Passages(data, length, settings.seed),
        )
        tests = _Tests(stage)

        def start() -> PreTrainedModel:
            launch.say(f"Loading {settings.model}, and testing its own tokens.")
            model = starting.pretrained_model(files).to(launch.device)
            tests.begin(model)
            return model

        row = {"method": "prior", **recorded(settings), "text": " ".join(map(str, settings.text))}
        run = _PriorRun(
            name="prior",
            row=row,
            data=data,
            stages=[stage],
            start=start,
            evaluator=lambda model, say: tests,
            samples=tests.completions,
            facts=lambda step: {},
            model_folder=PRIOR_FOLDER,
            saved_files=[PRIOR_FILE],
        )
        return [run]

    manifest = {"command": "prior", **digests, **recorded(settings)}
    return launch.train(launch.folder("prior", manifest, [PRIOR_FOLDER]), plan)


@dataclass(kw_only=True)
class _PriorRun(RunPlan):
    """A run that saves the prior alone: the learnt one, or that of step 0 if its loss is lower."""

    def cost(self, metrics: Mapping[str, float]) -> float:
        return metrics["loss"]

    def save(self, model: Model, folder: Path) -> None:
        learnable: Any = model.get_submodule("token_prior")
        learnable.prior().save(folder)


class _Tests:
    """The held-out tests: of the model's own tokens, and of the prior at each evaluation."""

    def __init__(self, stage: PriorStage) -> None:
        self._stage = stage

    def begin(self, model: PreTrainedModel) -> None:
        """Test the model as it came. Then give it new tokens, and make it ready to learn."""
        data, passages = self._stage.data, self._stage.passages
        network = Network(model, data.tokenizer, decoder=data.causal)
        self._examiner = Examiner(network, passages.renamer)
        self._own, self._own_completions = self._scores(), self._examiner.completions()
        fitted = TokenPrior.fit(model, data.tokenizer)
        self._examiner.use(fitted)
        self._stage.prepare(self._examiner.asker, fitted, self._examiner.words)

    def measure(self, step: int) -> dict[str, float]:
        """`loss` chooses the prior to keep. It is measured on other passages than the rest."""
        self._examiner.use(self._stage.learnable.prior())
        own = {f"own_{name}": value for name, value in self._own.items()}
        return {"loss": self._stage.dev_loss(), **self._scores(), **own}

    def completions(self, model: PreTrainedModel) -> dict[str, Any]:
        """Each prompt, as continued with the model's own tokens and with the kept prior's."""
        self._examiner.use(self._stage.learnable.prior())
        own, new = self._own_completions, self._examiner.completions()
        return {"completions": [[prompt, own[prompt], new[prompt]] for prompt in own]}

    def _scores(self) -> dict[str, float]:
        examiner, passages = self._examiner, self._stage.passages.test
        return {
            "copied": examiner.copied(_PROMPTS),
            "other_person": examiner.other_person(_PROMPTS),
            **examiner.repeats(passages),
            "ordinary_loss": examiner.ordinary_loss(passages),
        }
