import re

import pandas as pd
import pytest
from matplotlib.figure import Figure

from dualprocess import InputError
from dualprocess.pages.page import Heatmaps, Plot, Section, Table, write_page

SECTIONS = [Section("A", [Plot("curves", Figure(figsize=(1, 1)), "")])]


@pytest.mark.parametrize("name", ["report.html", "figures/curves.png"])
def test_a_file_of_the_users_is_not_overwritten(tmp_path, name):
    (tmp_path / "figures").mkdir()
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="is not of an earlier report"):
        write_page(tmp_path, "t", SECTIONS)
    assert [file.read_text() for file in tmp_path.rglob("*.*")] == ["mine"]


def test_an_earlier_report_is_replaced(tmp_path):
    write_page(tmp_path, "first", SECTIONS)
    assert "<h1>second</h1>" in write_page(tmp_path, "second", SECTIONS).read_text("utf-8")


@pytest.mark.parametrize("searchable", [False, True])
def test_only_a_searchable_table_brings_a_script(tmp_path, searchable):
    table = Table(["token"], [["<script>"]], searchable=searchable)
    page = write_page(tmp_path, "t", [Section("A", [table])]).read_text("utf-8")
    assert page.count("<script>") == page.count('type="search"') == searchable


def test_heatmaps_keep_their_values_and_their_words_stay_text(tmp_path):
    shares = pd.DataFrame([[0.25, 0.75], [1, 0]], ["<b>", "<b>"], ["<b>", "is"])
    page = write_page(tmp_path, "t", [Section("A", [Heatmaps("<b>", {"<b>": shares})])]).read_text()
    assert re.findall(r"--a:([\d.]+)", page) == ["0.25", "0.75", "1.0", "0.0"]
    assert "<b>" not in page and page.count("&lt;b&gt;") == 5
