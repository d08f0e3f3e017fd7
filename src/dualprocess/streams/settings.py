"""What `dualprocess fit` can be asked."""

from dataclasses import dataclass
from pathlib import Path

from ..common import shared_flags
from ..common.settings import setting
from ..corpora.config import TextSettings


@dataclass(frozen=True, kw_only=True)
class FitSettings(TextSettings):
    """Learn to predict the next event of a stream whose items keep changing.

    Reads a session on each line, oldest first, or a table of events with --field, --group and
    --order. With --ties basket it predicts the next basket. The latest tenth is scored, and then
    taken in too. Nothing needs tuning.
    """

    dev: tuple[Path, ...] = setting(
        (), help="Later events to score in place of the latest tenth. Nothing is learnt from them."
    )
    update: Path | None = setting(
        None,
        help="An earlier fit's folder, which is left as it is. Its model is scored on --text and "
        "then takes it in. Its columns are the default.",
    )
    eval_size: int | None = setting(
        None,
        least=1,
        help="The most events or baskets that are scored, drawn at random. By default all of "
        "--dev, 20,000 of the latest tenth, or 3,000 of an update.",
    )
    seed: int = setting(0, least=0, help="Decides the initial weights and all samples.")
    quiet: bool = shared_flags.quiet(False)
