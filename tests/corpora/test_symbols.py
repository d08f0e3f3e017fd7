import pytest

from dualprocess.corpora.symbols import splitter

KNOWN = ["red shoe", "red shoe lace", "red", "7"]


@pytest.mark.parametrize(
    ("known", "line", "symbols"),
    [
        (["red"], "red shoe\t7", ["red", "shoe", "7"]),
        (KNOWN, "red\tshoe\t new hat \t\n", ["red", "shoe", "new hat"]),
        (KNOWN, "red red shoe lace 7 new red shoe", ["red", KNOWN[1], "7", "new", KNOWN[0]]),
        (KNOWN, " ", []),
    ],
)
def test_a_line_is_split_into_whole_symbols(known, line, symbols):
    assert splitter(known)(line) == symbols
