"""The lab's settings with their ranges and help, for every dataclass that takes them."""

from functools import partial

from ..common.errors import InputError
from ..common.settings import convert, setting

vocab = partial(
    setting,
    least=2,
    most=10_000_000,
    help="Tokens; in the paper's task, half of them nouns and half adjectives.",
)
alpha = partial(
    setting, least=0, most=10, help="Skew: rank r is drawn in proportion to r^-alpha. 0 is uniform."
)
ambiguity = partial(setting, least=0, most=1, help="The share of tokens that take either class.")
seed = partial(setting, least=0, help="Decides the data, the weights, dropout and the resets.")
batch = partial(setting, least=1, most=2**20, help="Sentences in a step.")
lr = partial(setting, above=0, help="AdamW's constant learning rate.")
layers = partial(setting, least=1, most=1000, help="Transformer layers.")
dropout = partial(setting, least=0, below=1, help="The dropout rate.")
causal = partial(setting, help="Predict the answer left to right, without masks.")


def check_vocab(size: int) -> None:
    convert("vocab", size, int, least=20)
    if size % 2:
        raise InputError(f"vocab must be even (half nouns, half adjectives), not {size}")


def check_keep_top(top: int, size: int) -> None:
    if not 0 <= top <= size // 2:
        raise InputError(
            f"cannot keep the top {top} of a class: vocab {size} has {size // 2} in each"
        )
