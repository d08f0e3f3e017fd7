"""The page of a fit: the model beside the rules, where its hits come from, and real examples."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from ...common.errors import InputError
from ...pages.page import Code, Plot, Section, Table
from ...pages.style import MARKERS, line_style, panels, with_legend
from ...pages.views import one_by_one
from ...results import Results
from ...results.folder_format import METRICS
from ...results.notes import read_note
from ..metrics import USES

_PATHS = {"model": "Both paths (the model)", "weights": "Weights alone", "context": "Context alone"}
_RULES = {
    "popular": "Most popular",
    "recent": "The group's own recent items",
    "frequent": "The group's most used items",
    "neighbours": "Nearest neighbours",
}
_LEADING = {"hit@20": "Hit rate at 20", "mrr@20": "MRR at 20", "ndcg@20": "NDCG at 20"}
_FOR_BASKETS = {"recall@10": "Recall at 10", "ndcg@10": "NDCG at 10", "hit@10": "Hit rate at 10"}
_ORDERS = {
    "lines": "Lines, and the events in each, were taken to be oldest first.",
    "rows": "There is no --order, so the rows were taken to be oldest first.",
    "newest first": "The export is newest first, so rows of one time were read from the bottom up.",
}
_KINDS = {
    "repeat": "Repeats",
    "first_use": "First uses",
    "old_item": "Old items",
    "new_item": "New items",
}
_SAMPLE = {"history": [str], "earlier": int, "next": str, "is_new": bool, "rank": int | None}
_NOTE = {
    "scored_on": str,
    "rankers": [str],
    **dict.fromkeys(
        ("held_out", "events", "items", "added_events", "added_items", "already_held"), int
    ),
    "left_out?": [{"rows": int, "cause": str}],
    **dict.fromkeys(("rows?", "dev_held?", "early?", "tied?"), int),
    "order?": str,
    "samples": [_SAMPLE | {"guesses": [{"token": str, "probability": float}]}],
}
_FEW_TARGETS = 10


@dataclass(frozen=True)
class _Fitted:
    results: Results
    note: dict[str, Any]
    values: dict[tuple[str, str], float]

    def __getitem__(self, key: tuple[str, str]) -> float:
        if key not in self.values:
            raise InputError(
                f"{self.results.path / METRICS} lacks {key[1]} of {key[0]!r}; run the folder's "
                "command again to restore it"
            )
        return self.values[key]

    @property
    def is_scored(self) -> bool:
        return bool(self.note and self["model", "targets"])

    @property
    def has_baskets(self) -> bool:
        return bool(self.note.get("baskets"))

    @property
    def rules(self) -> dict[str, str]:
        return {rule: title for rule, title in _RULES.items() if rule in self.note["rankers"]}

    @property
    def leads_with_groups(self) -> bool:
        """Whether a few busy groups move the mean over events well away from that over groups."""
        if ("model", "group_hit@20") not in self.values:
            return False
        means = [(self["model", metric], self["model", f"group_{metric}"]) for metric in _LEADING]
        return any(abs(events - groups) > max(0.03, 0.1 * groups) for events, groups in means)

    @property
    def leading(self) -> dict[str, str]:
        """The metrics of the first table, with their titles."""
        if self.has_baskets:
            return _FOR_BASKETS
        prefix = "group_" if self.leads_with_groups else ""
        return {prefix + metric: title for metric, title in _LEADING.items()}

    def table(self, rankers: dict[str, str]) -> Table:
        rows = [
            [title, *(self.cell(ranker, metric) for metric in self.leading)]
            for ranker, title in rankers.items()
        ]
        is_by_group = self.has_baskets or self.leads_with_groups
        return Table(["Mean over groups" if is_by_group else "", *self.leading.values()], rows)

    def cell(self, ranker: str, metric: str) -> str:
        return f"{self[ranker, metric]:.1%} ± {100 * self[ranker, f'{metric}_margin']:.1f}"


def _fitted(results: Results) -> _Fitted:
    rows = results.metrics[["run", "metric", "value"]].itertuples(index=False)
    values = {(run, metric): value for run, metric, value in rows}
    note = read_note(results.path, "fit", _NOTE) if values else None
    return _Fitted(results, note or {}, values)


def summary(results: Results) -> Table:
    fitted = _fitted(results)
    return (
        fitted.table({"model": "The model", **fitted.rules}) if fitted.is_scored else Table([], [])
    )


def findings(results: Results) -> Iterator[str | Code]:
    fitted = _fitted(results)
    if not fitted.note:
        yield "This fit has not finished. Run its command again to resume it."
        return
    if fitted.is_scored:
        yield f"{_verdict(fitted)} {_scored_on(fitted)}"
    elif fitted.note["added_events"]:
        yield "No new event has a history and is later than the model's, so none was scored."
    else:
        yield "The model holds all of these events already, so there was nothing to score."
    yield _held(fitted.note)
    if reading := " ".join(_reading(fitted.note)):
        yield reading


def sections(results: Sequence[Results]) -> list[Section]:
    drawn = []
    for folder, heading, suffix in one_by_one(results):
        fitted, (first, *others) = _fitted(folder), findings(folder)
        if not fitted.is_scored:
            drawn.append(Section(f"The model{heading}", [first, *others]))
            continue
        leading = [first, summary(folder), _meanings(fitted), *others]
        drawn += [
            Section(f"The model and the rules{heading}", leading),
            Section(f"Repeats and new items{heading}", _splits(fitted)),
            Section(f"What each path gives{heading}", _paths(fitted, suffix)),
            Section(f"Some held-out events{heading}", [_samples(fitted)]),
        ]
    return drawn


def _meanings(fitted: _Fitted) -> str:
    if fitted.has_baskets:
        scores = (
            "Each basket after a group's first is predicted from those before it, with nothing of "
            "it visible, and all items are ranked. Recall is the share of the basket among the "
            "first ten, and a hit is any of it there. NDCG counts 1 / log2(rank + 1) for each, "
            "over the best possible for a basket of that size."
        )
    else:
        scores = (
            "Each event after a group's first is predicted from those before it, and all items are "
            "ranked. The hit rate is the share of events ranked 20th or better. MRR is the mean of "
            "1 / rank, and NDCG of 1 / log2(rank + 1); both count 0 past rank 20."
        )
    return f"{scores} ± is a 95% interval. The rules need no training."


def _verdict(fitted: _Fitted) -> str:
    """The first sentence. A rule that leads in any of the three metrics comes first."""
    leading = fitted.leading
    best = {metric: max(fitted.rules, key=lambda rule: fitted[rule, metric]) for metric in leading}
    gaps = {metric: fitted["model", metric] - fitted[rule, metric] for metric, rule in best.items()}
    lost = [metric for metric, gap in gaps.items() if gap < 0]
    won = [metric for metric, gap in gaps.items() if gap > 0]
    metric = [*lost, *won, *leading][0]
    rule, title = best[metric], leading[metric].replace("Hit", "hit").replace("Recall", "recall")
    ours, theirs, name = fitted["model", metric], fitted[rule, metric], _RULES[rule].lower()
    is_clear = abs(ours - theirs) > fitted[rule, f"{metric}_gap_margin"]
    doubt = "" if is_clear else " The difference could be chance."
    if lost:
        return (
            f"A rule that needs no training wins: {name}, whose {title} is {theirs:.1%} against "
            f"the model's {ours:.1%}.{doubt}"
        )
    if ours == theirs:
        return (
            f"The model ties with a rule that needs no training, {name}: the {title} is {ours:.1%}."
        )
    return (
        f"The model's {title} is {ours:.1%}, against {theirs:.1%} for the best rule that needs no "
        f"training, {name}.{doubt}"
    )


def _scored_on(fitted: _Fitted) -> str:
    scored, held_out = int(fitted["model", "targets"]), fitted.note["held_out"]
    count = f"the {held_out:,}"
    if scored < held_out:
        count = f"a random {scored:,} of {count}"
    what = "baskets" if fitted.has_baskets else "events"
    said = {
        "latest": f"This is on {count} latest {what}, before the model took them in.",
        "dev": f"This is on {count} {what} of --dev, from which nothing was learnt.",
        "update": f"This is the old model, on {count} new {what}, before it took them in.",
    }[fitted.note["scored_on"]]
    if fitted.leads_with_groups:
        said += (
            f" It is the mean over their {fitted['model', 'groups']:,.0f} groups. Over events, of "
            f"which the busiest group has {fitted['model', 'largest_group_share']:.0%}, the "
            f"model's hit rate is {fitted['model', 'hit@20']:.1%}."
        )
    return said


def _reading(note: dict[str, Any]) -> Iterator[str]:
    """What was left out of the files, and how their order was understood."""
    for one in note.get("left_out", ()):
        yield f"Left out: {one['rows']:,} of {note['rows']:,} rows that {one['cause']}."
    if count := note.get("dev_held"):
        yield f"Not scored: {count:,} events of --dev that the model holds."
    if count := note.get("early"):
        what = "baskets" if note.get("baskets") else "events"
        yield f"Not scored: {count:,} {what} older than the last that the model had learnt."
    if count := note.get("tied"):
        yield f"{count:,} events tie with another of their group, and were put in a random order."
    if note.get("order") in _ORDERS:
        yield _ORDERS[note["order"]]


def _held(note: dict[str, Any]) -> str:
    def sizes(kind: str) -> str:
        counts = {noun: note[f"{kind}{noun}s"] for noun in ("event", "item")}
        return " and ".join(f"{n:,} {noun}{'' if n == 1 else 's'}" for noun, n in counts.items())

    held = f"The saved model holds {sizes('')}."
    if note["added_events"] < note["events"]:
        held += f" The update added {sizes('added_')}."
    if note["already_held"]:
        held += f" It left out {note['already_held']:,} events that the old model already held."
    return held


def _splits(fitted: _Fitted) -> list[str | Table]:
    kinds = [kind for kind in _KINDS if fitted["model", f"{kind}_share"]]
    shares = ["Share of events", *(f"{fitted['model', f'{kind}_share']:.1%}" for kind in kinds)]
    rows = [
        [title, *(fitted.cell(ranker, f"{kind}_hit@20") for kind in kinds)]
        for ranker, title in {"model": "The model", **fitted.rules}.items()
    ]
    first_is_right = "top_share" if fitted.has_baskets else "hit@1"
    first_guess = (
        "An item of the basket is its first guess"
        if fitted.has_baskets
        else "Its first guess is right"
    )
    return [
        "A repeat is an item that its group has used before; any other event is a first use. A new "
        "item is one that the model had never seen, so it can be named only as a repeat. Here each "
        "event counts by itself.",
        Table(["Hit rate at 20", *(_KINDS[kind] for kind in kinds)], [shares, *rows]),
        "Do the probabilities mean what they say?",
        Table(
            ["", "The model's mean chance", "How often it happened"],
            [
                [title, *(f"{fitted['model', metric]:.1%}" for metric in metrics)]
                for title, metrics in (
                    (first_guess, ("top_probability", first_is_right)),
                    ("A new item that the group has not used", ("new_mean", "new_share")),
                )
            ],
        ),
    ]


def _paths(fitted: _Fitted, suffix: str) -> list[str | Table | Plot]:
    blocks: list[str | Table | Plot] = [
        "The path in weights has an embedding for each item that training saw. The path in "
        "context sees no ids, only counts and the history, so it works on any item at once. "
        "Context alone is the model with all embeddings hidden.",
        fitted.table(_PATHS),
    ]
    ends = [f"-{above - 1}" if above - least > 1 else "" for least, above in pairwise(USES)]
    shares = {least: fitted["model", f"seen_{least}_share"] for least in USES}
    bands = {
        least: f"{least}{end}\n{shares[least]:.0%}"
        for least, end in zip(USES, [*ends, "+"], strict=True)
        if shares[least] * fitted["model", "targets"] >= _FEW_TARGETS
    }
    if not bands:
        return blocks
    figure, axes = panels(2, width=4.2, height=3)
    for axis, metric in zip(axes, ("hit@20", "mrr@20"), strict=True):
        for number, (path, title) in enumerate(_PATHS.items()):
            means, margins = (
                100 * np.array([fitted[path, f"seen_{least}_{metric}{end}"] for least in bands])
                for end in ("", "_margin")
            )
            places, style = range(len(bands)), line_style(number)
            axis.plot(places, means, label=title, marker=MARKERS[number], markersize=4, **style)
            low, high = (means - margins).clip(0), (means + margins).clip(max=100)
            axis.fill_between(places, low, high, color=style["color"], alpha=0.12, linewidth=0)
        axis.set_xticks(range(len(bands)), bands.values(), fontsize=8)
        axis.set(
            title=f"{_LEADING[metric]}, %", xlabel="Times the item had been seen; share of events"
        )
        axis.set_ylim(bottom=0)
    caption = "Each path, by how often the model had seen the next item. Bands are 95% intervals."
    return [*blocks, Plot(f"paths{suffix}", with_legend(figure), caption)]


def _next(sample: dict[str, Any]) -> str:
    """The event that came next. Of a basket, the item that the model ranked best."""
    others = f" and {sample['others']:,} more" if sample.get("others") else ""
    return f"{sample['next']}{' (new)' if sample['is_new'] else ''}{others}"


def _samples(fitted: _Fitted) -> Table:
    samples, between = fitted.note["samples"], ", " if fitted.has_baskets else " → "
    rows = [
        [
            between.join(["…", *sample["history"]] if sample["earlier"] else sample["history"]),
            ", ".join(
                f"{guess['token']} ({guess['probability']:.1%})" for guess in sample["guesses"]
            ),
            _next(sample),
            str(sample["rank"] or "over 20"),
        ]
        for sample in samples
    ]
    return Table(["History", "The model's first guesses", "What came next", "Its rank"], rows)
