"""Whole experiments: settings in, a results folder with its report out."""

from typing import TYPE_CHECKING

from ..common.lazy import exports

if TYPE_CHECKING:
    from ..auditing.config import TokensSettings
    from ..language.adapting.config import AdaptSettings
    from ..language.config import FinetuneSettings, PretrainSettings
    from ..probing.config import ProbeSettings
    from .adaptation import adapt
    from .estimating import estimate
    from .language_models import finetune, pretrain
    from .model_probes import probe
    from .replication.study import claims, paper
    from .sweeps.config import DemoSettings, PaperSettings, TrainSettings
    from .sweeps.showcase import demo
    from .sweeps.study import train
    from .token_audit import tokens
    from .tuning.config import TuneSettings
    from .tuning.study import tune

__all__ = [
    "AdaptSettings",
    "DemoSettings",
    "FinetuneSettings",
    "PaperSettings",
    "PretrainSettings",
    "ProbeSettings",
    "TokensSettings",
    "TrainSettings",
    "TuneSettings",
    "adapt",
    "claims",
    "demo",
    "estimate",
    "finetune",
    "paper",
    "pretrain",
    "probe",
    "tokens",
    "train",
    "tune",
]
__getattr__ = exports(
    __name__,
    {
        "AdaptSettings": "..language.adapting.config",
        "DemoSettings": ".sweeps.config",
        "FinetuneSettings": "..language.config",
        "PaperSettings": ".sweeps.config",
        "PretrainSettings": "..language.config",
        "ProbeSettings": "..probing.config",
        "TokensSettings": "..auditing.config",
        "TrainSettings": ".sweeps.config",
        "TuneSettings": ".tuning.config",
        "adapt": ".adaptation",
        "claims": ".replication.study",
        "demo": ".sweeps.showcase",
        "estimate": ".estimating",
        "finetune": ".language_models",
        "paper": ".replication.study",
        "pretrain": ".language_models",
        "probe": ".model_probes",
        "tokens": ".token_audit",
        "train": ".sweeps.study",
        "tune": ".tuning.study",
    },
)
