"""The report of `dualprocess tokens`."""

import shlex
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from ...pages.page import Code, Plot, Section, Table
from ...pages.series import repeats
from ...results import Results
from ...results.token_files import KEEP, LOOKS_UNUSED, TABLE, read_tokens
from . import plots
from .saved import Band, bands, by_step, note

_Blocks = Iterator[str | Code | Table | Plot]
_ON_THE_PAGE, _IN_A_TERMINAL = 2_000, 15
_LABELLED_SPECIAL, _LABELLED_ORDINARY = 4, 8
_SIGNS = {" ": "␣", "\n": "↵", "\t": "⇥"}
_BLANKS = {" ": "a space", "\n": "a line break", "\t": "a tab"}
_VERIFIED = " So is one of the worst that is verified: asked to repeat it, the model cannot."
_BLANK_LETTERS = "\u115f\u1160\u2800\u3164\uffa0"
_FORMATS = {"id": "d", "kind": "s", "score": ".3f", "count": ",", "reliance": ".3f", "prompts": "s"}


def visible(text: str, *, spaces: bool = True) -> str:
    """The text, with a sign for each character that shows nothing or would act on the display."""
    shown = []
    for before, letter in zip(" " + text, text, strict=False):
        group = unicodedata.category(letter)[0]
        is_loose_mark = group == "M" and (
            before.isspace() or "VARIATION" in unicodedata.name(letter)
        )
        if letter in _SIGNS:
            letter = letter if letter == " " and not spaces else _SIGNS[letter]
        elif group in "CZ" or is_loose_mark or letter in _BLANK_LETTERS:
            letter = f"⟨U+{ord(letter):04X}⟩"
        shown.append(letter)
    return "".join(shown)


def sections(results: Sequence[Results]) -> list[Section]:
    """Several folders follow one another, as their tokens need not be the same."""
    found = []
    for number, folder in enumerate(results, 1):
        prefix = f"{folder.path.resolve().name}: " if len(results) > 1 else ""
        parts: dict[str, _Blocks] = {"Results": iter(["No checkpoint has been read yet."])}
        if facts := _facts(folder):
            audit = read_tokens(folder.path)
            parts = {
                "The worst tokens": _worst(audit, facts, number),
                "Your text": _text(audit, facts, number),
                "Through training": _series(folder, number),
                "What to do": _remedies(audit, facts, folder),
            }
        parts["Skipped"] = _skipped(folder)
        found += [Section(prefix + name, shown) for name in parts if (shown := [*parts[name]])]
    return found


def summary(results: Results) -> Table:
    if not _facts(results):
        return Table(["Token"], [])
    return _listing(_leading(read_tokens(results.path), _IN_A_TERMINAL, _IN_A_TERMINAL))


def _leading(audit: pd.DataFrame, special: int, ordinary: int) -> pd.DataFrame:
    """Up to so many undertrained special tokens, then the worst ordinary ones. Numbered special
    tokens come last, so that hundreds of reserved ones do not hide a chat marker."""
    ranked = audit.sort_values("score", ascending=False, kind="stable")
    flagged = ranked[ranked["undertrained"] & (ranked["kind"] == "special")]
    flagged = flagged.sort_values("token", key=lambda x: x.str.contains("[0-9]"), kind="stable")
    return pd.concat([flagged[:special], ranked[ranked["kind"] == "ordinary"][:ordinary]])


def findings(results: Results) -> Iterator[str]:
    if facts := _facts(results):
        audit = read_tokens(results.path)
        yield f"{_overview(audit, facts)} {_verification(facts)}"
        if "count" in audit:
            yield f"{_share(audit, facts)} {_measured(audit)}"
        if len(curves := by_step(results)) > 1 and (found := bands(curves)):
            yield _moving(found)
        yield f"Every token is in {results.path / TABLE}. {_sparing(audit, results)}"


def _facts(results: Results) -> dict[str, Any] | None:
    return note(results.path).get("table")


def _worst(audit: pd.DataFrame, facts: dict[str, Any], number: int) -> _Blocks:
    yield f"{_overview(audit, facts)} {_verification(facts)}"
    yield (
        f"The score comes from the weights alone, here from {facts['basis']}. It is 0 for a "
        f"well-trained row and 1 for one that training never used; from {LOOKS_UNUSED} a row looks "
        "unused, and its token is called undertrained." + (_VERIFIED if facts["suspects"] else "")
    )
    worst = _leading(audit, _ON_THE_PAGE, _ON_THE_PAGE)
    labelled = _leading(audit, _LABELLED_SPECIAL, _LABELLED_ORDINARY)["token"].map(visible)
    caption = "Every row's score, with the worst tokens named. Dotted: where a row looks unused."
    yield Plot(f"tokens-scores-{number}", plots.scores_by_id(audit, dict(labelled)), caption)
    listed = "".join(worst["token"])
    signs = [f" {_SIGNS[blank]} is {name}." for blank, name in _BLANKS.items() if blank in listed]
    special = "The undertrained special tokens, then the" if _flagged(audit, "special") else "The"
    yield f"{special} ordinary tokens with the highest scores; {TABLE} has all.{''.join(signs)}"
    yield _listing(worst, searchable=True)
    others = audit[audit["undertrained"] & audit["kind"].isin(["byte", "unreachable"])]
    if len(others):
        yield (
            "Other rows that look unused. A byte is part of a character or a control code, and an "
            "unreachable token is one that the tokenizer never gives."
        )
        yield _listing(others.nlargest(_ON_THE_PAGE, "score"), searchable=True)


def _flagged(audit: pd.DataFrame, *kinds: str) -> bool:
    return bool((audit["undertrained"] & audit["kind"].isin(kinds)).any())


def _overview(audit: pd.DataFrame, facts: dict[str, Any]) -> str:
    kinds = audit.groupby("kind")["undertrained"].agg(["sum", "size"])
    parts = [f"{row['sum']:,} of {row['size']:,} {kind}" for kind, row in kinds.iterrows()]
    parts.sort(key=lambda part: not part.endswith("ordinary"))
    return f"Undertrained rows in {facts['source']}: {', '.join(parts)}."


def _verification(facts: dict[str, Any]) -> str:
    if not facts["predicts"]:
        return "Nothing can be verified or measured: the model has no head that predicts tokens."
    if not facts["controls"]:
        return "Nothing was verified: there was no token to prompt, or none to serve as a control."
    control = f"{facts['controls_repeated']:,} of {facts['controls']:,} ordinary tokens"
    if not facts["suspects"]:
        return f"Nothing can be verified: in the control, the model repeats only {control}."
    more = facts["confirmed"] > facts["suspects"] / 2
    return (
        f"Prompts confirm that the model cannot repeat {facts['confirmed']:,} of the "
        f"{facts['suspects']:,} worst; in the control, it repeats {control}."
        + (" So there may be more: raise --verify." if more else "")
    )


def _text(audit: pd.DataFrame, facts: dict[str, Any], number: int) -> _Blocks:
    if "count" not in audit:
        return
    yield _share(audit, facts)
    examples = []
    for example in (one for one in facts["examples"] if one["id"] in audit.index):
        row = audit.iloc[example["id"]]
        before, after = (visible(example[side], spaces=False) for side in ("before", "after"))
        token = visible(row["token"])
        examples.append([token, f"{row['count']:,}", f"{before}⟦{token}⟧{after}"])
    if examples:
        yield Table(["Undertrained token", "Count", "Example"], examples)
    caption = "Ordinary and byte tokens, by how often the text holds them."
    yield Plot(f"tokens-counts-{number}", plots.against_count(audit), caption)
    yield (
        f"{_measured(audit)} Reliance is the loss, in nats, that each use of a token adds to its "
        "passage when the model reads a random row in its place. Near 0, the model gets what it "
        "needs from the context, or needs nothing of that token. Each figure rests on four "
        "passages at most, so trust groups of tokens more than one."
    )
    if len(measured := audit.dropna(subset="reliance")):
        yield _listing(measured.nlargest(_ON_THE_PAGE, "reliance"), searchable=True)


def _share(audit: pd.DataFrame, facts: dict[str, Any]) -> str:
    total, met = audit["count"].sum(), audit[audit["undertrained"] & (audit["count"] > 0)]
    words = f"None of the text's {total:,} tokens falls on an undertrained row."
    if uses := met["count"].sum():
        words = (
            f"Of the text's {total:,} tokens, {uses:,} ({_percent(uses, total)}) fall on "
            f"{len(met):,} undertrained rows."
        )
    if unknown := audit["count"].get(facts["unknown"], 0):
        words += f" The tokenizer does not know {unknown:,} ({_percent(unknown, total)})."
    return words


def _measured(audit: pd.DataFrame) -> str:
    met = int((audit["count"] > 0).sum())
    return (
        f"Reliance was measured for {audit['reliance'].count():,} of its {met:,} different tokens."
    )


def _series(results: Results, number: int) -> _Blocks:
    if len(curves := by_step(results)) < 2:
        return
    if found := bands(curves):
        yield _moving(found)
        caption = "By band of counts in the text. Shading: one standard error over tokens."
        yield Plot(f"tokens-bands-{number}", plots.bands_by_step(found), caption)
        rows = [
            [
                band.label,
                _cell(band.measured.iloc[-1], ",.0f"),
                *(_cell(curve.iloc[-1], ".3f") for curve in (band.reliance, band.error)),
                _cell(band.moved_at, ","),
            ]
            for band in found
        ]
        yield Table(["Count", "Measured", "Last reliance", "Standard error", "Moves at step"], rows)
    else:
        yield "With --text, this shows when each band of frequency moves into the weights."
    unused = curves.get("looks_unused", pd.Series()).items()
    rows = [[f"{step:,}", _cell(count, ",.0f")] for step, count in unused]
    yield Table(["Step", "Ordinary rows that look unused"], rows)


def _moving(found: Sequence[Band]) -> str:
    measured = [band for band in found if band.reliance.count()]
    if not measured:
        return "No reliance was measured, so there is no saying when tokens move into the weights."
    parts = [
        f"{band.label}: {'not clearly' if band.moved_at is None else f'step {band.moved_at:,}'}"
        for band in measured
    ]
    return (
        f"When tokens move into the weights, by their count in the text. {'; '.join(parts)}. From "
        "that step on, the band's reliance is at least half of its last."
    )


def _remedies(audit: pd.DataFrame, facts: dict[str, Any], results: Results) -> _Blocks:
    yield _sparing(audit, results)
    if facts["predicts"] and _flagged(
        audit[audit["verified"].fillna(1) == 1], "ordinary", "special"
    ):
        yield "To start the undertrained rows again, and train only those:"
        words = ["adapt", facts["source"], "--undertrained", str(results.path), "--text", "TEXT"]
        yield Code(f"dualprocess {shlex.join(words)}")


def _sparing(audit: pd.DataFrame, results: Results) -> str:
    which = "the trained ones"
    if "count" in audit:
        which = "the trained ones that are common in the text, or that the model leans on as much"
    return (
        f"{results.path / KEEP} lists {audit['keep'].sum():,} ids for forgetting to spare, for "
        f"--keep-file or, as a list, Forgetting(keep=...): the special tokens, and {which}."
    )


def _skipped(results: Results) -> _Blocks:
    rows = [[run, f"not read: {why}"] for run, why in note(results.path)["gaps"].items()]
    for run, kept in repeats(results).items():
        rows.append([run, f"has the same weights as {kept}, and is left out"])
    if rows:
        yield Table(["Checkpoint", "What"], rows)


def _listing(rows: pd.DataFrame, searchable: bool = False) -> Table:
    """A table of tokens, without the columns that would say nothing."""
    rows = rows.assign(prompts=rows["verified"].map({1: "verified", 0: "repeats"}))
    columns = [name for name in _FORMATS if name in rows and rows[name].count()]
    if rows["kind"].eq("ordinary").all():
        columns = [name for name in columns if name != "kind"]
    cells = [
        [visible(row["token"]), *(_cell(row[name], _FORMATS[name]) for name in columns)]
        for row in rows.to_dict("records")
    ]
    return Table(["Token", *map(str.capitalize, columns)], cells, searchable)


def _cell(value: float | str | None, form: str) -> str:
    return "" if pd.isna(value) else format(value, form)


def _percent(part: int, total: int) -> str:
    return f"{100 * part / max(total, 1):.3g}%"
