"""The manual's Python runs, its commands' flags parse, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest
import torch
from transformers import TrainingArguments

from dualprocess import Forgetting, frequent_tokens
from dualprocess.cli.commands import COMMANDS
from dualprocess.synthetic.run import Run
from tests.forgetting.models import tiny
from tests.pages.fakes import folder_of

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def examples(page):
    """Each block of Python, with the output that the page shows right after it, if any."""
    pattern = r"^```python\n(.*?)^```\n(?:\n```\n(.*?)^```)?"
    return re.findall(pattern, page.read_text("utf-8"), re.M | re.S)


def pages_with(language):
    found = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", found, ids=lambda page: page.name)


@pytest.mark.slow
@pages_with("python")
def test_python_runs_and_prints_what_is_shown(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    folder_of(tmp_path / "runs" / "demo-0", {Run(): [(1, 1, 1, 1)]})
    Path("corpus.txt").write_text(page.read_text("utf-8"), "utf-8")
    model = tiny("gpt2")
    ids = (20 * torch.rand(12, 8, generator=torch.Generator().manual_seed(0)) ** 3).long()
    loader = [{"input_ids": batch, "labels": batch} for batch in ids.split(4)]
    names = {
        "model": model,
        "optimizer": torch.optim.AdamW(model.parameters()),
        "loader": loader,
        "held_out": loader[:1],
        "dataset": [{"input_ids": row, "labels": row} for row in ids],
        "arguments": TrainingArguments(tmp_path, max_steps=2, use_cpu=True, save_strategy="no"),
        "data": ids,
        "common": [0, 1],
        "special_ids": [2],
        "Forgetting": Forgetting,
        "frequent_tokens": frequent_tokens,
    }
    for code, shown in examples(page):
        capsys.readouterr()
        try:
            exec(compile(code, page.name, "exec"), names)
        except OSError as error:
            if "huggingface.co" not in str(error):
                raise
            pytest.skip(f"an example needs a model from the hub: {error}")
        if shown:
            assert capsys.readouterr().out == shown


@pages_with("sh")
def test_commands_take_their_flags(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        words = shlex.split(line, comments=True)
        words = words[words.index("-m") + 1 :] if "-m" in words else words  # After a launcher.
        if words[:1] == ["dualprocess"] and "--help" not in words:
            COMMANDS[words[1]].parse(words[1], words[2:])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]
