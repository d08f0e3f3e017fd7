"""Settings that several commands take, so that a flag means the same in each."""

from functools import partial

from .settings import setting

_MOST_STEPS = 2_000_000_000  # Draws hash the step as an int32.

steps = partial(setting, least=1, most=_MOST_STEPS, help="Optimizer steps in a run.")
weight_decay = partial(setting, least=0, help="AdamW's weight decay.")
field = partial(setting, help="The column of a table that holds the text.")

every = partial(
    setting,
    least=1,
    most=_MOST_STEPS,
    help="Steps between resets (k). Without it, or with None, nothing is reset.",
)
until = partial(
    setting,
    least=0,
    help="Reset only before this step (N). Without it, or with None, resets never stop.",
)
start = partial(setting, least=0, help="Reset only after this step.")
reset_std = partial(
    setting, above=0, help="The scale of a reset's draw; init is that of --init-std."
)
keep_special = partial(setting, help="Spare the mask and the other special tokens.")
reset_bias = partial(setting, help="Zero the output bias of the reset rows.")
reset_optimizer = partial(setting, help="Clear the reset rows' AdamW state.")

checkpoint_seconds = partial(
    setting, least=0, recorded=False, help="Seconds between checkpoints; more if saving is slow."
)
quiet = partial(setting, recorded=False, help="Show no progress.")
allow_pickle = partial(
    setting,
    recorded=False,
    help="Load pytorch_model.bin where a model has no safetensors. Only for sources you trust.",
)
