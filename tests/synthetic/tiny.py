"""A lab run that takes a moment."""

from dualprocess.cli.flags import parse
from dualprocess.studies import TrainSettings
from tests import bare

TINY = TrainSettings(
    vocab=60,
    layers=1,
    width=32,
    feed_forward=32,
    batch=16,
    steps=150,
    lr=3e-3,
    eval_size=40,
    quiet=True,
)


def train_by_flags(command):
    """What `dualprocess train ...` does, without the report."""
    call = parse(TrainSettings, command[1:], command="train")
    return bare.train(call.settings, out=call.out, device=call.device)


def final(results, run):
    rows = results.metrics.query("run == @run")
    return dict(rows[rows["step"] == rows["step"].max()][["metric", "value"]].to_numpy())
