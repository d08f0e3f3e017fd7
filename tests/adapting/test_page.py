"""The sentence and the table of `adapt` follow the metrics."""

from dualprocess.adapting.page.sections import findings, summary
from dualprocess.results import load
from dualprocess.results.folder_format import Metric
from dualprocess.results.writer import ResultsWriter

_ROW = {"status": "finished", "last_step": 4, "steps": 4, "batch": 10, "length": 10, "causal": True}


def folder(path, text="a", error=0.1, **curves):
    with ResultsWriter(path, kind="adapt", settings={"text_digest": text}, device="cpu") as writer:
        for name, values in curves.items():
            row = _ROW | dict.fromkeys(("every", "start", "until"))
            row["method"] = "floor" if name == "untrained" else "adapted"
            metrics = [
                Metric(step, None, "bits_per_byte", bits) for step, bits in enumerate(values)
            ]
            metrics.append(Metric(4, None, "bits_per_byte_error", error))
            writer.set_run(name, row, metrics)
        writer.flush()
    return load(path)


def test_a_lead_that_lasts(tmp_path):
    results = folder(tmp_path, a=[9, 7, 6, 5, 4], b=[6, 5, 3, 2, 1], untrained=[9, 8, 7, 6, 5])
    assert list(findings(results)) == [
        "b, against a: 1.000 against 4.000, a gap of 3.000 ± 0.277. It reaches 4.000 after 150 "
        "tokens, and a after 400. Starting as b helped, on bits per byte.",
        "An untrained body ends at 5.000.",
    ]
    assert [row[3] for row in summary(results).rows] == ["400", "150", "never"]


def test_a_lead_that_could_be_noise(tmp_path):
    results = folder(
        tmp_path, error=1, a=[9, 7, 6, 5, 2], b=[9, 5, 4, 4, 3], untrained=[9, 8, 7, 6, 2.5]
    )
    verdict, floor = findings(results)
    assert "Cannot tell whether starting as a helped" in verdict
    assert floor.endswith("no worse than b.")


def test_runs_on_other_text_are_not_compared(tmp_path):
    both = [folder(tmp_path / text, text, a=[5, 4, 3, 2, 1]) for text in "ab"]
    assert "cannot be compared" in next(findings(*both))
    assert not any("tokens" in title for title in summary(*both).header)


def test_the_saved_step_is_compared_and_worse_is_called_worse(tmp_path):
    before = {"text_tokens": 100, "bits_per_byte": 2.0, "old_bits_per_byte": 1.0, "copied": 9}
    saved = {"text_tokens": 80, "bits_per_byte": 1.9, "old_bits_per_byte": 1.5, "copied": 1}
    always = {f"original_{name}": value for name, value in before.items()} | {"copy_tests": 10}
    always |= {"bits_per_byte_error": 0.1, "old_bits_per_byte_error": 0.01}
    steps = {0: before, 2: saved, 4: before}
    metrics = [Metric(at, None, *pair) for at in steps for pair in (steps[at] | always).items()]
    with ResultsWriter(tmp_path, kind="adapt", settings={}, device="cpu") as writer:
        row = _ROW | dict.fromkeys(("every", "start", "until")) | {"method": "adapted"}
        writer.set_run("blend", row | {"best_step": 2}, metrics)
        writer.flush()
    assert [row[3:] for row in summary(load(tmp_path)).rows] == [
        ["-20.0%", "better"],
        ["-5.0% ± 9.8%", "cannot tell"],
        ["+50.0% ± 2.0%", "worse"],
        ["-8", "worse"],
    ]
    step, verdict = findings(load(tmp_path))
    assert "step 2 of 4" in step and "did worse on the old language and copying" in verdict
