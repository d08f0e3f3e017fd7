"""Small runs of every kind of reset, and the task's rule in plain Python."""

from dataclasses import replace

import pytest
import torch

from dualprocess.synthetic.engines.base import Unavailable
from dualprocess.synthetic.engines.native import NativeEngine
from dualprocess.synthetic.paper.design import AUTHORS
from dualprocess.synthetic.run import Run, Shape
from dualprocess.synthetic.tasks import Grammar, LabTask

CPU = torch.device("cpu")
SHAPE = Shape(vocab=100, layers=2, width=32, heads=2, feed_forward=48, batch=20, dropout=0)
VARIANTS = [
    {},
    {"every": 4, "keep_special": False, "seed": 1, "alpha": 0},
    {"every": 3, "until": 7, "seed": 2, "weight_decay": 0.5},
    {"every": 1, "start": 4, "reset_std": 0.02, "keep_top": 5, "lr": 2e-3},
    {"every": 5, "reset_bias": False, "keep_special": False, "init_std": 1.0},
    {"every": 5, "reset_bias": False},
    {"every": 4, "reset_optimizer": False},
    AUTHORS.flags(3, None),
    AUTHORS.flags(3, 6),
    {"every": 4, "keep_top": 5, "restart_optimizer": True},
]
ALIASING = [
    {"alias": 0.05, "init_std": 0.5},
    {"alias_rate": 0.3, "alias_start": 1, "every": 2, "keep_top": 5},
]


def runs_of(shape, variants=VARIANTS, **settings):
    base = Run(shape=shape, lr=1e-3, **settings)
    return [
        replace(base, **{name: flags[name] for name in flags if name in vars(base)}).using(**flags)
        for flags in variants
    ]


def native(stack, bfloat16=False):
    try:
        engine = NativeEngine(stack, bfloat16=bfloat16)
    except Unavailable as reason:
        if "no C++ compiler" in str(reason):
            pytest.skip(str(reason))
        raise
    if bfloat16 and not engine.bfloat16:
        pytest.skip("needs an AMD processor with AVX512-BF16")
    return engine


def grammar_of(vocab, alpha, ambiguity, seed):
    return Grammar(vocab=vocab, alpha=alpha, ambiguity=ambiguity, seed=seed)


def parse(grammar, sentence):
    """The tokens in the noun's and the adjective's place."""
    first, second, third = sentence[:3]
    assert grammar.copula in (first, second)
    return (third, second) if first == grammar.copula else (first, third)


def by_rule(noun, adjective, query):
    assert query in (noun, adjective)
    return [adjective, noun, noun] if query == noun else [adjective] * 3


class Echo(LabTask):
    """Repeat the first tokens, after a separator."""

    vocab: int = 30
    length: int = 7
    answers: int = 3

    @property
    def tokens(self):
        return self.vocab + 1

    @property
    def special(self):
        return [self.vocab]

    def batch(self, step, size):
        draws = torch.rand(size, self.length, generator=self.generator(step))
        ids = (self.vocab * draws**2).long()
        ids[:, -self.answers - 1 : -self.answers] = self.vocab
        ids[:, -self.answers :] = ids[:, : self.answers].clone()
        return ids
