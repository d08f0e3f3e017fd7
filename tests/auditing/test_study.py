"""`dualprocess tokens`, from a model's folder to the table and the page."""

import html
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch

from dualprocess import Forgetting, InputError
from dualprocess.auditing import study as token_audit
from dualprocess.auditing.page import plots
from dualprocess.auditing.page.sections import findings, sections, summary, visible
from dualprocess.cli import main
from dualprocess.results import load
from dualprocess.results.token_files import read_ids
from dualprocess.studies import TokensSettings
from tests import bare
from tests.auditing import symbols
from tests.auditing.symbols import HOSTILE, KEPT_OUT
from tests.probing import tiny
from tests.training import toy


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A series of three checkpoints, and a text with three uses of tokens that it never met."""
    folder = tmp_path_factory.mktemp("tokens")
    for step in (0, 3, 60):
        symbols.save(symbols.network(steps=step), folder / "series" / f"step-{step}")
    seen = " ".join(f"w{token}" for token in symbols.SEEN.tolist())
    lines = [seen, *["w8 w9 w10 w11"] * 20, f"w8 {HOSTILE[0]} w9 w30 {HOSTILE[0]} stranger w10"]
    (folder / "text.txt").write_text("\n".join(lines))
    return folder


@pytest.fixture(autouse=True)
def here(saved, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(saved, tmp_path / "here"))


def run(model="series/step-60", out="out", **changes):
    return bare.tokens(TokensSettings(model=model, quiet=True, **changes), out=out, device="cpu")


def test_untrained_special_tokens_are_named_and_the_worst_are_labelled(recwarn):
    table = run()
    flagged = table.query("undertrained and kind == 'special'")["token"].tolist()
    worst = table.query("kind == 'ordinary'").nlargest(8, "score")["id"]
    rows = summary(load("out")).rows
    assert flagged and {row[0] for row in rows if "special" in row} == set(flagged)
    blocks = sections([load("out")])[0].blocks
    assert next(block for block in blocks if hasattr(block, "rows")).rows[0] == rows[0]
    figure = next(block.figure for block in blocks if hasattr(block, "figure"))
    labels = {label.xy[0]: label.get_text() for label in figure.axes[0].texts}
    assert set(worst) <= labels.keys() and set(flagged) <= set(labels.values())
    figure = plots.scores_by_id(table, {5: "語 $x"})
    figure.savefig("labels.png")
    assert figure.axes[0].texts[0].get_text() == "⟨U+8A9E⟩ $x"
    assert not [one for one in recwarn if "Glyph" in str(one.message)]


def test_the_table_and_the_ids_to_spare():
    table = run()
    assert list(table)[:5] == ["id", "token", "kind", "score", "verified"]
    assert table["token"].tolist()[3:] == symbols.WORDS and table["verified"].isna().all()
    assert table.query("undertrained and kind == 'ordinary'")["id"].tolist() == KEPT_OUT
    assert "Nothing can be verified: in the control" in next(findings(load("out")))

    network = symbols.network()
    before, optimizer = (
        network.embeddings.weight.clone(),
        torch.optim.SGD(network.model.parameters()),
    )
    keep = read_ids("out/keep.txt")
    Forgetting(network.model, optimizer, every=1, std=1, keep=keep).before_step(1)
    assert (network.embeddings.weight != before).any(1).nonzero()[:, 0].tolist() == KEPT_OUT


def test_a_text_adds_counts_and_as_much_reliance_as_was_asked():
    table = run(text="text.txt", measure=20)
    assert table["count"][[1, 3, 8, 30, 50]].tolist() == [1, 2, 22, 1, 1]
    assert table["reliance"].count() == 20 and table["reliance"][[8, 9, 10]].min() > 1
    assert table["keep"][[0, 8, 9]].all() and not table["keep"][KEPT_OUT].any()
    words = " ".join(findings(load("out")))
    assert "196 tokens, 4 (2.04%) fall on 3 undertrained" in words and "for 20 of its 112" in words


def test_a_series_resumes_and_tells_when_tokens_move_into_the_weights(monkeypatch):
    options = {"model": "series", "text": "text.txt"}
    whole, scores, calls = run(out="whole", **options), token_audit.row_scores, []

    def interrupted(*arguments):
        calls.append(1)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return scores(*arguments)

    monkeypatch.setattr(token_audit, "row_scores", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run(**options)
    pd.testing.assert_frame_equal(run(**options), whole)
    assert len(calls) == 4 and load("out").metrics.equals(load("whole").metrics)
    assert "10 to 99: step 60; 1 to 9: step 60" in " ".join(findings(load("out")))
    Path("out/tokens.csv").unlink()
    pd.testing.assert_frame_equal(run(**options), whole)
    Path("text.txt").write_text("w8 w9")
    with pytest.raises(InputError, match="text_digest was"):
        run(**options)


def test_a_cut_list_of_ids_is_written_again_and_an_edited_one_is_not():
    run()
    whole = (file := Path("out/keep.txt")).read_text()
    for found, wanted in ((whole[:20], whole), ("9\n8\n", "9\n8\n")):
        file.write_text(found)
        run()
        assert file.read_text() == wanted


@pytest.mark.slow
def test_hostile_tokens_stay_text(capsys):
    assert main(["tokens", "series", "--text", "text.txt", "--out", "out"]) == 0
    page, printed = Path("out/report.html").read_text("utf-8"), capsys.readouterr().out
    assert page.count("<script") == 1 and 'type="search"' in page
    assert not {"\x1b", "\u202e"} & {*page, *printed}
    for words in (f"w8⟦{HOSTILE[0]}⟧w9", "a⟨U+202E⟩b", "Through training", "Moves at step"):
        assert words in html.unescape(page).replace(" ⟦", "⟦").replace("⟧ ", "⟧")
    assert "4,'=cmd|'x',ordinary" in Path("out/tokens.csv").read_text("utf-8")


def test_invisible_characters_are_shown():
    assert visible(" a\n\t\u200b\xa0é\ufe0f") == "␣a↵⇥⟨U+200B⟩⟨U+00A0⟩é⟨U+FE0F⟩"
    assert visible("\u0301e\u0301") == "⟨U+0301⟩e\u0301"


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_every_family_is_scored_with_or_without_its_head(family):
    Path("text.txt").write_text("\n".join(toy.lines(20)))
    table = run(tiny.save(Path("model"), family), text="text.txt", measure=3, verify=2)
    assert table["score"].notna().all() and table["count"].sum() >= 100
    assert table["reliance"].count() == (3 if family in tiny.DECODERS else 0)


@pytest.mark.slow
@pytest.mark.parametrize("new_tokens", [None, "unknown", "rows", "alias", "copy"])
def test_a_folder_of_pretrain_with_symbols(new_tokens):
    folder = toy.write(Path.cwd())
    own = {"vocab": 20, "causal": True, "new_tokens": new_tokens, "evals": 1}
    bare.pretrain(toy.settings(folder, "llama", **own), out="run")
    table = run("run", text="text.txt").set_index("token")
    assert table["count"]["The"] == 400 and table["count"].sum() == 2_000
    assert table["count"]["[UNK]"] > 0 and table["reliance"].abs().max() < 1
    assert table["reliance"].count() == 14  # The full stop is never read.
    assert load("out").runs["step"].tolist() == [8, 0]


def test_an_events_id_may_hold_a_space():
    model = symbols.network()
    model.tokenizer.backend_tokenizer.model = type(model.tokenizer.backend_tokenizer.model)(
        {"[PAD]": 0, "[UNK]": 1, "[MASK]": 2, "red hat": 3, "red": 4, "007": 5}, "[UNK]"
    )
    Path("events.csv").write_text("user,item\n1,red hat\n2,007\n1,007\n2,7\n")
    options = {"text": "events.csv", "field": "item", "group": "user"}
    table = run(symbols.save(model, Path("model")), **options)
    assert table["count"][:6].tolist() == [0, 1, 0, 1, 0, 2]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("./gone", "no folder matches ./gone"),
        ("series --measure 5", "--measure needs --text"),
        ("series --text gone.txt", "gone.txt"),
        ("series --text text.txt --field body", "body"),
        ("series --verify -1", "at least 0"),
    ],
)
def test_bad_input_exits_2_and_leaves_nothing(capsys, line, message):
    assert main(["tokens", *line.split()]) == 2
    assert message in capsys.readouterr().err.splitlines()[-1] and not Path("runs").exists()
