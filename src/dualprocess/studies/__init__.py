"""Whole experiments: settings in, a results folder with its report out."""

from functools import cache
from typing import TYPE_CHECKING, Any

from ..common.lazy import exports
from ..jobs import JOBS

if TYPE_CHECKING:  # For editors and type checkers alone.
    from ..adapting.settings import AdaptSettings
    from ..adapting.study import adapt
    from ..auditing.settings import TokensSettings
    from ..auditing.study import tokens
    from ..priors.settings import PriorSettings
    from ..priors.study import prior
    from ..probing.settings import ProbeSettings
    from ..probing.study import probe
    from ..streams.settings import FitSettings
    from ..streams.study import fit
    from ..synthetic.paper.settings import PaperSettings
    from ..synthetic.paper.study import claims, paper
    from ..synthetic.settings import DemoSettings, TrainSettings
    from ..synthetic.study import demo, train
    from ..synthetic.sweeps.estimating import estimate
    from ..synthetic.tuning.settings import TuneSettings
    from ..synthetic.tuning.study import tune
    from ..training.settings import FinetuneSettings, PretrainSettings
    from ..training.study import finetune, pretrain

_OTHERS = {"claims": "..synthetic.paper.study", "estimate": "..synthetic.sweeps.estimating"}
__all__ = [*_OTHERS, *(job.command for job in JOBS), *(job.settings_name for job in JOBS)]


@cache
def __getattr__(name: str) -> Any:
    for job in JOBS:
        if name == job.settings_name:
            return job.settings()
        if name == job.command:
            from .reporting import reported

            return reported(job)
    return exports(__name__, _OTHERS)(name)
