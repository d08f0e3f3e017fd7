"""The probe report, from folders whose curves are made up so that the verdict is known."""

import html

import numpy as np
import pytest

from dualprocess import InputError
from dualprocess.common.settings import recorded
from dualprocess.probing.page import paper, plots
from dualprocess.probing.page.curves import GAINS, STRATEGY, curves
from dualprocess.probing.page.sections import findings, sections, summary
from dualprocess.probing.settings import ProbeSettings
from dualprocess.report import build
from dualprocess.results import load
from dualprocess.results.folder_format import Metric
from dualprocess.results.writer import ResultsWriter

STEPS = (0, 10, 100, 10_000)
LAYERS = range(4)
SETTINGS = recorded(ProbeSettings(models="m"))


def write(path, scores, *, model="m", seeds=(0,), steps=STEPS, note=None, same=()):
    """`scores(seed, index of the step)` gives by metric a value for all layers, or a list."""
    with ResultsWriter(path, kind="probe", settings=SETTINGS, device="cpu") as writer:
        for seed in seeds:
            for index, step in enumerate(steps):
                metrics = []
                for name, value in scores(seed, index).items():
                    if name.endswith(("_baseline", "_pushdown")) or name.startswith("syllogism"):
                        metrics.append(Metric(step, None, name, value))
                        continue
                    values = value if isinstance(value, list) else [value] * len(LAYERS)
                    metrics += [Metric(step, at, name, values[at]) for at in LAYERS]
                weights = "same" if step in same else f"w{seed}-{step}"
                row = {"model": model, "seed": seed, "step": step, "fingerprint": weights}
                writer.set_run(f"{model}-{seed}-{step}", row, metrics)
        writer.flush()
        writer.write_note("probe", note or {})
    return load(path)


def strategy(**changes):
    usual = dict.fromkeys(STRATEGY, 0.5) | dict.fromkeys(GAINS, 0) | {"head": 0.9, "tail": 0.9}
    return usual | {"dev": [0.99, 0.9, 0.95, 0.95], "dev_baseline": 0.7} | changes


def varied(values, reach, name="unseen"):
    values = np.broadcast_to(values, len(LAYERS))
    ends = {"": values, "_low": values - reach, "_high": values + reach}
    return {f"{name}_varied{end}": found.tolist() for end, found in ends.items()}


def rising(index, when):
    """A task that layer 1 masters from the step with index `when`."""
    return [0.3, 0.9 if index >= when else 0.4, 0.6, 0.9]


def everything(seed, index):
    unseen = [0.5, 0.5, (0.5, 0.9, 0.7, 0.5)[index] + seed / 50, 0.5]
    tasks = {"cpos": rising(index, 1), "cpos_baseline": 0.2, "syllogism_baseline": 0.5}
    flat = {"cpos_pushdown": 1} if index else {}
    return strategy(unseen=unseen, syllogism=0.8, syllogism_unseen=0.6, **tasks, **flat)


@pytest.mark.parametrize(
    ("curve", "verdict", "layers"),
    [
        ((0.5, 0.9, 0.7, 0.52), "is transient", "2"),
        ((0.5, 0.95, 0.8, 0.7), "is partly transient", "2"),
        ((0.5, 0.7, 0.92, 0.9), "persists", "none"),
        ((0.5, 0.58, 0.5, 0.4), "never appears", "none"),
    ],
)
def test_the_verdict_on_transience(tmp_path, curve, verdict, layers):
    results = write(tmp_path, lambda seed, at: strategy(unseen=[0.5, 0.5, curve[at], 0.5]))
    text = list(findings(results))[1]
    assert f"learning {verdict}: at layer 2" in text
    assert text.endswith(f"rises and then falls: {layers}.")


@pytest.mark.parametrize(
    ("head", "changes", "words"),
    [
        ((0.5, 0.5, 0.5, 0.5), {}, "not clearly above chance even on common words"),
        (
            (0.9, 0.9, 0.9, 0.5),
            {"unseen": (0.5, 0.9, 0.9, 0.5)},
            "at the last step, the probe of layer 2",
        ),
        ((0.5, 0.5, 0.5, 0.9), {}, "before the last step, the probe is at chance"),
        ((0.9, 0.9, 0.9, 0.9), {"unseen": (0.5, 0.62, 0.6, 0.58)}, "too weak or too uneven"),
        ((0.9, 0.9, 0.9, 0.9), {"unseen_high": (0.8,) * 4}, "too weak or too uneven"),
    ],
)
def test_a_series_gets_no_verdict_that_it_has_not_earned(tmp_path, head, changes, words):
    def scores(seed, at):
        return strategy(head=head[at], **{name: changes[name][at] for name in changes})

    text = list(findings(write(tmp_path, scores)))[1]
    assert "cannot tell" in text and words in text and "never appears" not in text


def test_steps_at_which_the_probe_fails_do_not_count(tmp_path):
    results = write(tmp_path, lambda seed, at: strategy(head=0.9 if at else 0.5))
    text = list(findings(results))[1]
    assert "never appears" in text and "over 3 steps (and not 1 more" in text


def test_a_probe_at_chance_on_common_words_says_nothing_else(tmp_path):
    (text,) = findings(write(tmp_path, lambda seed, at: strategy(head=0.52), steps=(0,)))
    assert "cannot tell" in text and "common words in their usual places: 52%" in text
    assert "does not place" not in text and "are read" not in text


@pytest.mark.parametrize(("layer", "verdict"), [(0, "never appears"), (3, "persists")])
def test_a_fixed_layer_is_read_whichever_is_best(tmp_path, layer, verdict):
    unseen = [0.5, 0.5, 0.5, 0.9]
    results = write(tmp_path, lambda seed, at: strategy(unseen=unseen), note={"layer": layer})
    last, series = findings(results)
    assert f"read at layer {layer}, as asked" in last and f"{verdict}: at layer {layer}" in series


def test_the_gain_panels_have_intervals(tmp_path):
    ends = {"head_gain": 0.1, "head_gain_low": -0.05, "head_gain_high": 0.25}
    (model,) = curves([write(tmp_path, lambda seed, at: strategy(**ends))])
    for figure in (plots.strategy_by_layer(model), plots.strategy_by_step(model)):
        (panel,) = (panel for panel in figure.axes if "Gain" in panel.get_title())
        head, tail = (band.get_paths()[0].vertices[:, 1] for band in panel.collections)
        assert (head.min(), head.max()) == (-0.05, 0.25)
        assert tail.min() < 0 < tail.max()  # The folder has none, as in those of release 0.1.


def test_a_fall_within_the_seeds_noise_is_not_called_transient(tmp_path):
    unseen = [(0.5, 1.0, 0.5, 0.5), (0.5, 0.4, 0.5, 0.5)]
    results = write(tmp_path, lambda seed, at: strategy(unseen=unseen[seed][at]), seeds=(0, 1))
    assert "too uneven" in list(findings(results))[1]


def test_a_peak_within_its_interval_is_not_called_transient(tmp_path):
    def scores(seed, at):
        return strategy(**varied((0.5, 0.7, 0.6, 0.5)[at], 0.22))

    text = list(findings(write(tmp_path, scores)))[1]
    assert "too uneven" in text and text.endswith("then falls: none.")


def test_a_series_begun_without_varied_templates_is_judged_without_them(tmp_path):
    results = write(tmp_path, lambda seed, at: strategy(**(varied(0.9, 0.05) if at > 1 else {})))
    assert "rest on one template" in next(findings(results))


def test_seeds_give_means_with_standard_errors(tmp_path):
    results = write(
        tmp_path, lambda seed, at: strategy(head=(0.6, 0.7, 0.95)[seed]), seeds=range(3)
    )
    assert curves([results])[0].text("head", 2) == "0.750 ± 0.104"
    assert ["", "head", "2", "0.750 ± 0.104", "0.750 ± 0.104", "", ""] in summary(results).rows


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"head_switch": 0.1}, "Common words are read mostly from the weights"),
        ({"tail_switch": 0.9}, "Rare words are read mostly in context"),
        ({}, "Common words are read both from the weights and in context"),
        (varied(0.5, 0.3, "head_switch"), "cannot tell how common words are read"),
        (varied(0.5, 0.3), "cannot tell whether it places unseen tokens from context here: 50%"),
        ({"tail": 0.5}, "Rare words are not told apart"),
        ({"unseen": 0.8}, "whether it places unseen tokens from context here: 80% (77% to 83%)"),
        ({"unseen": 0.8}, "rest on one template"),
        ({"unseen": 0.8, **varied(0.5, 0.1)}, "does not place unseen tokens"),
        (varied(0.8, 0.1), "It does place unseen tokens from context here: 80% (70% to 90%)"),
        (varied([0.5, 0.5, 0.61, 0.5], 0.12), "whether it places unseen tokens"),
        (varied([0.5, 0.5, 0.5, 0.65], 0.2), "where chance is 50%. Switches"),
        (varied(0.3, 0.25, "head_switch"), "cannot tell how common words are read"),
        ({"unseen": [0.5, 0.5, 0.5, 0.9]}, "does not place unseen tokens"),
        ({"unseen": [0.5, 0.5, 0.5, 0.9]}, "layer 3 reaches 90%"),
    ],
)
def test_the_strategy_in_words(tmp_path, changes, words):
    (text,) = findings(write(tmp_path, lambda seed, at: strategy(**changes), steps=(0,)))
    assert words in text


def test_the_order_of_pushdown(tmp_path):
    def scores(seed, index):
        tasks = {"cpos": 2, "fpos": 2, "dep": 3, "ner": 1, "dist": 9}
        baselines = {f"{task}_baseline": 0.2 for task in tasks}
        return {task: rising(index, when) for task, when in tasks.items()} | baselines

    (text,) = findings(write(tmp_path, scores))
    assert "ner (step 10) → cpos, fpos (step 100) → dep (step 10,000)" in text
    assert text.endswith("do not improve on dist.")


@pytest.mark.slow
def test_a_series_gets_the_papers_figures_and_one_model_only_layers(tmp_path):
    def drawn(results):
        blocks = [block for part in sections([results]) for block in part.blocks]
        return {block.name: block.figure for block in blocks if hasattr(block, "figure")}

    single = drawn(write(tmp_path / "one", everything, steps=(0,)))
    assert set(single) == {"probe-strategy-1", "probe-tasks"}
    series = drawn(write(tmp_path / "many", everything, seeds=(0, 1)))
    line = series["probe-transience-1"].axes[0].lines[0]
    assert line.get_xdata().tolist() == list(STEPS)
    assert line.get_ydata() == pytest.approx([0.51, 0.91, 0.71, 0.51])
    assert len(series["probe-unseen-1"].axes[0].collections) == len(LAYERS)
    by_step = [line.get_ydata().tolist() for line in series["figure-7"].axes[0].lines[:4]]
    assert by_step == [rising(index, 1) for index in range(4)]
    assert [len(panel.lines) for panel in series["figure-6"].axes[:2]] == [len(LAYERS) + 1] * 2


def as_the_paper(seed, index):
    gains = {"head_gain": (0, 0.3, 0.1, 0)[index], "tail_gain": (0, 0.4, 0.3, 0.2)[index]}
    switches = {"head_switch": (0.5, 0.4, 0.3, 0.1)[index], "tail_switch": 0.6 - index / 10}
    unseen = dict.fromkeys(("unseen", "unseen_subwords"), (0.5, 0.8, 0.7, 0.5)[index])
    return strategy(head=0.9 if index else 0.5, **gains, **switches, **unseen)


def test_figure_2_has_the_papers_quantities_above_its_values(tmp_path):
    (model,) = curves([write(tmp_path, as_the_paper)])
    *_, preference, theirs, _, _ = paper.figure_2(model).axes
    assert preference.lines[0].get_ydata() == pytest.approx([0.5, 0.6, 0.7, 0.9])
    assert theirs.lines[0].get_ydata().tolist() == [0.57, 0.75, 0.76, 0.66, 0.51, 0.5]


def test_a_task_is_pushed_down_only_if_early_layers_catch_up(tmp_path):
    def scores(seed, index):
        tasks = {"cpos": rising(index, 2), "dep": rising(index, 9), "ner": rising(index, 2)}
        return tasks | {"cpos_baseline": 0.2, "dep_baseline": 0.2, "ner_baseline": 0.9}

    verdicts = [claim.verdict for claim in paper.claims(curves([write(tmp_path, scores)])[0])]
    assert verdicts == ["holds", "does not hold", "cannot tell"]


def test_the_papers_claims_hold_only_of_a_series_like_its_own(tmp_path):
    def verdicts(name, scores):
        return [
            claim.verdict for claim in paper.claims(curves([write(tmp_path / name, scores)])[0])
        ]

    assert verdicts("alike", as_the_paper) == ["holds"] * 14  # Four are of the best layer.
    backwards = verdicts("backwards", lambda seed, at: as_the_paper(seed, (0, 3, 2, 1)[at]))
    assert backwards.count("does not hold") == 8  # Each that says how things change.
    assert verdicts("untrained", lambda seed, at: as_the_paper(seed, 0)) == ["cannot tell"]


@pytest.mark.slow
def test_folders_side_by_side_with_skips_and_odd_names(tmp_path):
    name = "_<b>$\\x$=1"
    skips = {"skipped": {"words that the tokenizer drops": 1_234}}
    note = {"runs": {"a": skips, "b": skips}, "gaps": {"<gone>": "not on the hub"}}
    write(tmp_path / "_first", everything, model=name, note=note, same=(10, 100))
    write(tmp_path / "second", lambda seed, at: strategy(), steps=(0, 5))
    page = build(tmp_path / "_first", tmp_path / "second", out=tmp_path / "both")
    source = page.read_text(encoding="utf-8")
    assert "<b>" not in source and "<gone>" not in source
    for words in (
        f"_first: {name}",
        "1,234 each",
        "not on the hub",
        f"same weights as {name}-0-10",
    ):
        assert words in html.unescape(source)
    assert (tmp_path / "both/figures/probe-series.png").exists()


@pytest.mark.parametrize(
    ("same", "kept"), [((10, 100), [0, 10, 10_000]), ((0, 10, 10_000), [100, 10_000])]
)
def test_repeated_weights_are_left_out_and_the_last_step_keeps_its_own(tmp_path, same, kept):
    results = write(tmp_path, everything, same=same)
    assert curves([results])[0].steps == kept
    named = ", ".join(f"m-0-{step}" for step in STEPS if step not in kept)
    assert next(findings(results)).endswith(f"another's weights: {named}.")


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("manifest.json", '"margin": 0.01', '"margin": "x"'),
        ("data/probe.json", '"skipped"', '"other"'),
        ("metrics.csv", ",unseen,", ",other,"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, file, old, new):
    write(tmp_path, everything, note={"runs": {"a": {"skipped": {}}}})
    (tmp_path / file).write_text((tmp_path / file).read_text().replace(old, new, 1))
    with pytest.raises(InputError, match=file):
        sections([load(tmp_path)])


def test_a_folder_without_results_still_has_a_report(tmp_path):
    assert summary(write(tmp_path, everything, steps=())).rows == []
    assert "No checkpoint has been probed" in build(tmp_path).read_text(encoding="utf-8")
