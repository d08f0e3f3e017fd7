"""The report of `dualprocess paper`: each figure under its number, and then the claims."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from ....pages.page import Code, Plot, Section, Table
from ....pages.views import mean_text
from ....results import Results
from ....results.folder_format import FINISHED
from ...page import sections as synthetic
from ..charts import Chart, PaperFigure
from ..criteria import judged
from ..evidence import NOT_RUN, Evidence
from ..figures import BY_NUMBER, CORE
from ..settings import PROBE_COMMAND
from ..verdicts import DEPENDS, FAILS, HOLDS, MISSES, OURS, PAPER, tally
from .plots import draw, drawable

_SCORES = (
    "unseen",
    "unseen_fresh",
    "head_in_weights",
    "frequent_in_weights",
    "tail_in_context",
    "head_dual",
    "dual",
)
_ABOUT = [
    "Anand et al. (2024) train a small BERT to tell nouns from adjectives. It can remember a "
    "token's class (in weights) or read it from the sentence (in context). A dual process does "
    "both: memory for the common tokens, the head, and context for rare or new ones.",
    "The head has two definitions. The paper's is the top tenth of ranks. Its authors' code draws "
    "tokens by their frequency, so at high skew mostly the very commonest. Figures show the "
    "first as a solid line and the second as a dashed one.",
    "The authors' resets follow their code: they draw at scale 1, fifty times the model's initial "
    "scale, spare no token and keep the output bias. Active forgetting keeps AdamW's state, and "
    "temporary forgetting starts it anew for every weight. The lab's resets spare the copula and "
    "the mask, zero the bias and clear the table's state. A figure uses those only where the "
    "authors' have not been run, and its caption then says so.",
]
_CRITERIA = (
    "Each criterion is our reading of the paper's words. Where they leave something open, the "
    "claim is judged in each setting, and counted once: it depends if it holds in some of those "
    "that were run and not in others. Four values in a row are for alpha 0, 1.0001, 1.2 and 1.5 "
    "unless the criterion says otherwise. With one seed, a value near its threshold could go "
    "either way."
)
_METRICS = {
    "val": "Accuracy on sentences like those of training.",
    "unseen": "On tokens that no training sentence holds, with their rows as training left them.",
    "unseen_fresh, unseen_uniform, unseen_wide": "The same, with random rows: at the scale last "
    "drawn from, from U(0, 1), and from N(5, 25).",
    "head, tail, decile_9": "On the commonest tenth of ranks, and on the rarest.",
    "…_in_weights, …_in_context": "A noun and an adjective swap places. The model answers by their "
    "usual classes, or by their places. Guessing the class scores 0.5.",
    "frequent_…": "On tokens drawn as often as in training.",
    "head_dual": "The least of head_in_weights, tail_in_context, unseen and unseen_fresh.",
    "dual": "The least of frequent_in_weights, tail_in_context and unseen.",
    "probe_head, probe_tail": "A linear noun/adjective probe on the embeddings. Chance is 0.5.",
}
_REAL_MODELS = Section(
    "Figures 2, 6 and 7: language models",
    [
        "The paper says: MultiBERTs place a random token by its context early in training, and "
        "later no longer do. These figures are drawn from a folder of probe, further down if "
        "the report was given one. This command makes one from the paper's own models:",
        Code(PROBE_COMMAND),
    ],
)


class _Folder(NamedTuple):
    evidence: Evidence
    where: str
    """Its size, and its name if that does not tell it from the others."""
    suffix: str
    """Of its figures' file names."""


def summary(results: Results) -> Table:
    table = judged(Evidence(results))
    table = table[table["overall"] != NOT_RUN].drop_duplicates("claim")
    if table.empty:
        return synthetic.summary(results)
    return Table(
        ["Section", "Claim", "Verdict"], table[["section", "claim", "overall"]].to_numpy().tolist()
    )


def findings(results: Results) -> list[str]:
    return [_counted(judged(Evidence(results)))]


def sections(results: Sequence[Results]) -> list[Section]:
    """The sections of the page. Folders in which no run has finished yet are shown run by run."""
    folders = _folders(results)
    drawn = {
        number: blocks
        for number, figure in BY_NUMBER.items()
        if (blocks := [block for folder in folders for block in _figure(figure, folder)])
    }
    if not drawn:
        return synthetic.sections(results)
    found = [Section("The experiments", [*_ABOUT, *map(_described, folders)])]
    for number, figure in BY_NUMBER.items():
        if number == 3:
            found.append(_REAL_MODELS)
        if number != CORE:
            missing = f"Not run. Add it with --figures {number}."
            blocks = [f"The paper says: {figure.says}", *drawn.get(number, [missing])]
            found.append(Section(figure.title, blocks))
        elif number in drawn:
            found.append(Section(figure.title, drawn[number]))
    found += [_claims(folder) for folder in folders]
    by_method = {run.method.name: run for run in folders[0].evidence.all_runs}
    found.append(synthetic.at_work(list(by_method.values())))
    return [*found, Section("Metrics", [Table(["Metric", "Meaning"], list(_METRICS.items()))])]


def _folders(results: Sequence[Results]) -> list[_Folder]:
    folders = []
    scales = [folder.manifest["settings"].get("scale") for folder in results]
    for index, (folder, scale) in enumerate(zip(results, scales, strict=True)):
        where = "at the paper's size" if scale == "full" else "on the small model"
        suffix = f"-{scale}" if index > 0 else ""
        if scales.count(scale) > 1:
            where, suffix = f"{where} ({folder.path.resolve().name})", f"-{index + 1}"
        folders.append(_Folder(Evidence(folder), where, suffix))
    return folders


def _described(folder: _Folder) -> str:
    scale, runs = folder.evidence.scale, folder.evidence.all_runs
    shape = scale.base.shape
    unfinished = [run.label for run in runs if run.settings["status"] != FINISHED]
    text = (
        f"There are {len(runs) - len(unfinished)} runs {folder.where}: a vocabulary of "
        f"{shape.vocab:,}, {shape.layers} layers, and {shape.steps:,} steps of {shape.batch}."
    )
    if scale.speed > 1:
        text += (
            f" Steps, k and N are the paper's divided by {scale.speed}. A claim that fails there "
            "may still hold at the paper's size."
        )
    else:
        text += " The batch, the dropout and the number of steps come from the authors' code."
    if unfinished:
        text += f" Left out, since they did not finish: {', '.join(unfinished)}."
    return text


def _figure(figure: PaperFigure, folder: _Folder) -> Iterator[str | Plot | Table]:
    evidence = folder.evidence
    charts = figure.charts(evidence)
    charts_run = [chart for chart in charts if drawable(chart, evidence)]
    if charts_run:
        yield f"What we saw {folder.where}: {figure.saw(evidence)}"
    for chart in charts_run:
        caption = f"{chart.caption} {_seeds(chart, evidence)}, {folder.where}."
        caption += _resets(chart, evidence)
        yield Plot(chart.name + folder.suffix, draw(chart, evidence), caption)
        rows = [
            [
                label,
                str(len(evidence.runs(arm))),
                *(mean_text(evidence.runs(arm), name) for name in _SCORES),
            ]
            for label, arm in chart.scores.items()
            if evidence.finished(arm)
        ]
        if rows:
            yield Table(["Training", "Seeds", *_SCORES], rows)


def _seeds(chart: Chart, evidence: Evidence) -> str:
    arms = {line.arm for panel in drawable(chart, evidence) for line in panel.lines}
    counts = {len(evidence.runs(arm)) for arm in arms} - {0}
    if counts == {1} or chart.kind in ("pca", "tsne"):
        return "One seed"
    span = max(counts) if len(counts) == 1 else f"{min(counts)} to {max(counts)}"
    return f"Means of {span} seeds, with one standard error"


def _resets(chart: Chart, evidence: Evidence) -> str:
    """Sentences that give the k, the N and the kind of resets of the chart's runs."""
    skews = defaultdict(list)
    for arm in dict.fromkeys(filter(evidence.finished, chart.arms)):
        if arm.resets:
            how = f"{arm.kind.capitalize()} forgetting has {evidence.scale.schedule(arm)}"
            skews[f"{how} and {arm.resets.words}"].append(f"{arm.alpha:g}")
    return "".join(f" {how} (alpha {', '.join(alphas)})." for how, alphas in skews.items())


def _claims(folder: _Folder) -> Section:
    table = judged(folder.evidence)
    rows = []
    for _, settings in table.groupby("claim", sort=False):
        first = settings.iloc[0]
        claim = [first["section"], first["claim"], first["overall"]]
        shown = settings[settings["measured"] != ""]
        if shown.empty:
            rows.append([*claim, "", "", ""])
        for row in shown.to_dict("records"):
            measured = f"{row['verdict']}: {row['measured']}"
            rows.append([*claim, row["setting"], measured, row["criterion"]])
            claim = ["", "", ""]
    header = ["Section", "Claim", "Verdict", "Setting", "Measured", "Criterion"]
    return Section(f"Claims {folder.where}", [_counted(table), _CRITERIA, Table(header, rows)])


def _counted(table: pd.DataFrame) -> str:
    sentences = []
    for source, whose in ((PAPER, "the paper's {} claims"), (OURS, "our own {}")):
        counts = tally(table, source)
        sentences.append(
            f"Of {whose.format(counts.total())}: {HOLDS} {counts[HOLDS]}, {DEPENDS} on the setting "
            f"{counts[DEPENDS]}, {FAILS} or {MISSES} {counts[FAILS] + counts[MISSES]}, "
            f"{NOT_RUN} {counts[NOT_RUN]}."
        )
    return " ".join(sentences)
