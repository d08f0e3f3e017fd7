"""From `tune`'s settings to its task, and to the runs that it chooses among."""

from dataclasses import replace
from itertools import product

from ...common.errors import InputError
from ...corpora.counts import count_words, read_counts
from .. import lab_flags
from ..run import MODEL_STD, Run, Shape
from ..tasks import Grammar
from .settings import TuneSettings

_LEAST_TOKENS = 20
_UNTIL_SHARES = (0.02, 0.05, 0.1)
_SPARED_MASS = 0.8


def vanilla_run(settings: TuneSettings) -> tuple[Run, str]:
    """The task and model without forgetting, and a sentence on where its tokens come from."""
    vocab, ranks = settings.vocab, []
    data = f"Tokens follow a Zipf law with alpha {settings.alpha:g}."
    if source := settings.counts or next(iter(settings.text), None):
        if settings.counts:
            counts = read_counts(source)
        else:
            counts = count_words(settings, quiet=settings.quiet)
        name = f"{source.name} and the rest" if len(settings.text) > 1 else source.name
        if len(counts) < _LEAST_TOKENS:
            raise InputError(
                f"{source} has {len(counts)} different tokens; the task needs {_LEAST_TOKENS}"
            )
        vocab = min(vocab, len(counts) // 2 * 2)
        # Neighbours in frequency share a rank, one as a noun and one as an adjective.
        ranks = [sum(counts[rank : rank + 2]) for rank in range(0, vocab, 2)]
        data = (
            f"Tokens follow the {vocab:,} commonest of the {len(counts):,} in {name}, which "
            f"make up {sum(ranks) / sum(counts):.0%} of it."
        )
    shape = Shape(
        vocab=vocab,
        layers=settings.layers,
        batch=settings.batch,
        dropout=settings.dropout,
        causal=settings.causal,
        steps=settings.steps,
    )
    task = Run(shape=shape, alpha=settings.alpha, counts=(*ranks,), ambiguity=settings.ambiguity)
    return replace(task, lr=settings.lr, seed=settings.seed), data


def candidates(settings: TuneSettings, vanilla: Run) -> list[Run]:
    """Every combination that resets at all. Of those with the same resets, one."""
    shape = vanilla.shape
    grammar = Grammar(
        vocab=shape.vocab, alpha=vanilla.alpha, seed=0, ambiguity=0, counts=vanilla.counts
    )
    tops = settings.keep_top or (0, grammar.ranks_holding(_SPARED_MASS))
    lab_flags.check_keep_top(max(tops), shape.vocab)
    untils = settings.until or (None, *(round(shape.steps * share) for share in _UNTIL_SHARES))
    stds = [MODEL_STD if std == "init" else std for std in settings.reset_std]
    found: dict[tuple, Run] = {}
    for every, until, std, top in product(settings.every, untils, stds, tops):
        run = vanilla.using(every=every, until=until, reset_std=std, keep_top=top)
        if resets := run.method.resets(shape.steps):
            name = f"k{every}-N{until or 'none'}-std{std}-keep{top}"  # It must fit a terminal.
            found.setdefault((resets, every, std, top), replace(run, name=name))
    if not found:
        raise InputError("none of these settings ever resets: check --every and --until")
    return list(found.values())
