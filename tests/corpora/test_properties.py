"""Random sentences survive being written and read; random damage never crashes a reader."""

import random
from collections import Counter

import pytest

from dualprocess import InputError
from dualprocess.corpora.treebanks.formats import read
from tests.corpora.samples import MESSY, SAMPLES

WORDS = [
    "dog",
    "#",
    "#1",
    "1",
    "_",
    "*",
    "O",
    "B-X",
    "é",
    "漢字",
    '"',
    "=1+1",
    ";",
    "a\u00a0b",
    "-",
]


def random_tree(draw, words, phrases, depth=0):
    """Brackets for a random tree. Fills in its words and phrases."""
    if depth and (depth > 4 or draw.random() < 0.5):
        words.append(draw.choice(WORDS))
        return f"({draw.choice(['NN', 'JJ', 'VBD', ','])} {words[-1]})"
    label, start = draw.choice(["NP", "VP", "S", "ODD"]), len(words)
    parts = [random_tree(draw, words, phrases, depth + 1) for _ in range(draw.randint(1, 3))]
    if draw.random() < 0.3:
        parts.insert(draw.randint(0, len(parts)), "(NP-SBJ (-NONE- *T*-1))")
    phrases.append((label, start, len(words)))
    space = draw.choice([" ", "\n  ", ""])
    return f"({label}{draw.choice(['', '-TMP', '=2'])} {space.join(parts)})"


def saved(path, draw, text):
    path.write_bytes(draw.choice(list(MESSY.values()))(text))
    return read(path)


@pytest.mark.parametrize("seed", range(20))
def test_random_trees(tmp_path, seed):
    draw = random.Random(seed)
    wanted = [([], []) for _ in range(8)]
    text = "\n".join(f"( {random_tree(draw, *one)} )" for one in wanted)
    found = saved(tmp_path / "file", draw, text)
    assert [(list(one.words), list(one.phrases)) for one in found] == wanted
    for sentence in found:  # Each phrase hangs from the rest of the sentence by one word.
        for _, start, end in sentence.phrases:
            assert sum(not start < head <= end for head in sentence.heads[start:end]) == 1


@pytest.mark.parametrize("seed", range(20))
def test_random_dependencies(tmp_path, seed):
    draw = random.Random(seed)
    wanted, text = [], ""
    for _ in range(8):
        words = draw.choices(WORDS, k=draw.randint(1, 9))
        heads = [draw.randint(0, place) for place in range(len(words))]
        wanted.append((tuple(words), tuple(heads)))
        for number, (word, head) in enumerate(zip(words, heads, strict=True), 1):
            text += f"{number}\t{word}\t_\tX\t_\t_\t{head}\tdep\t_\t_\n"
        text += "\n"
    assert [(one.words, one.heads) for one in saved(tmp_path / "file", draw, text)] == wanted


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("row", ["{word} {tag}", "{word} NN B-NP {tag}", "{number}\t{word}\t{tag}"])
def test_random_columns(tmp_path, seed, row):
    draw = random.Random(seed)
    wanted, text = [], ""
    for _ in range(8):
        tags = [t for _ in range(4) for t in draw.choice([["O"], ["B-A"], ["B-B", "I-B"]])]
        words = draw.choices(WORDS, k=len(tags))
        wanted.append((tuple(words), tuple(tags)))
        for number, (word, tag) in enumerate(zip(words, tags, strict=True), 1):
            text += row.format(number=number, word=word, tag=tag) + "\n"
        text += "\n"
    assert [(one.words, one.entities) for one in saved(tmp_path / "file", draw, text)] == wanted


@pytest.mark.parametrize("name", SAMPLES)
def test_damage_gives_a_message_or_aligned_annotations(tmp_path, name):
    draw, outcomes = random.Random(name), Counter()
    for _ in range(300):
        content = bytearray(SAMPLES[name].encode())
        for _ in range(draw.randint(1, 3)):
            start = draw.randrange(len(content))
            noise = draw.choice([b"", b"(", b")", b"\t", b"\n", b" ", b"0", b"*", b"-", b"\xff"])
            content[start : start + draw.choice([0, 1, 5, 40])] = noise
        (tmp_path / name).write_bytes(content)
        try:
            sentences = read(tmp_path / name)
        except InputError as error:
            assert name in str(error)
            outcomes["refused"] += 1
            continue
        outcomes["read"] += 1
        for one in sentences:
            assert one.words and all(one.words)
            columns = (one.cpos, one.fpos, one.heads, one.relations, one.entities)
            assert {len(column) for column in columns if column} <= {len(one.words)}
    assert outcomes["refused"] and outcomes["read"]
