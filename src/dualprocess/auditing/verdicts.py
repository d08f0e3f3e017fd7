"""From scores, prompts and measurements to the tokens that are undertrained, and those to spare."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from ..common.progress import Progress
from ..forgetting.counting import commonest
from ..models.copying import can_repeat
from ..models.network import Network
from ..results.token_files import LOOKS_UNUSED
from .settings import TokensSettings

_SUSPECT_SHARE, _FEWEST_SUSPECTS, _MOST_SUSPECTS = 0.02, 50, 5_000
_CONTROLS, _CONTROLS_NEEDED = 100, 0.95


class Verification(NamedTuple):
    verified: dict[int, int]
    """By token, controls too. Empty if nothing can be verified."""
    suspects: list[int]
    controls: int
    controls_repeated: int


def verify(
    network: Network, scores: np.ndarray, ordinary: np.ndarray, settings: TokensSettings
) -> Verification:
    """Prompt a control of other ordinary tokens; if the model repeats those, the worst ones too."""
    ranked = ordinary[np.argsort(-scores[ordinary], kind="stable")]
    unused = int((scores[ordinary] >= LOOKS_UNUSED).sum())
    usual = min(max(round(_SUSPECT_SHARE * len(ranked)), unused, _FEWEST_SUSPECTS), _MOST_SUSPECTS)
    count = usual if settings.verify is None else settings.verify
    # However many are suspects, the better half of what looks trained can serve as controls.
    trained = len(ranked) - unused
    pool = ranked[min(max(count, unused), len(ranked) - trained // 2) :]
    controls = np.random.default_rng(settings.seed).permutation(pool)[:_CONTROLS].tolist()
    suspects = ranked[:count].tolist()
    if not suspects or not controls:
        return Verification({}, [], 0, 0)
    with Progress("Prompting", len(controls) + len(suspects), quiet=settings.quiet) as progress:
        repeated = can_repeat(network, controls, progress.advance)
        facts = len(controls), int(repeated.sum())
        if repeated.mean() < _CONTROLS_NEEDED:
            return Verification({}, [], *facts)
        repeated = np.concatenate([repeated, can_repeat(network, suspects, progress.advance)])
    verified = dict(zip(controls + suspects, (~repeated).astype(int).tolist(), strict=True))
    return Verification(verified, suspects, *facts)


def undertrained(audit: pd.DataFrame, suspects: list[int]) -> pd.Series:
    """The row looks unused, or it is among the worst and the prompts confirm it."""
    confirmed = audit["id"].isin(suspects) & audit["verified"].eq(1).fillna(False)
    return ((audit["score"] >= LOOKS_UNUSED) | confirmed).astype(bool)


def spared(audit: pd.DataFrame, mass: float) -> pd.Series:
    """The special tokens and all that are trained. With a text, of the trained ones only the
    commonest, and those that the model leans on more than on the median of the commonest."""
    worth = ~audit["undertrained"] & audit["kind"].isin(["ordinary", "byte"])
    if "count" in audit:
        counts = torch.tensor(audit["count"].where(audit["kind"] != "special", 0).to_numpy())
        common = audit["id"].isin(commonest(counts, mass=mass))
        worth &= common | (audit["reliance"] > audit["reliance"][common].median())
    return worth | (audit["kind"] == "special")
