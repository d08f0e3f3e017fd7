"""Small logs of events, and what is read from them."""

import random

import pandas as pd

from dualprocess.corpora.config import TextSettings
from dualprocess.corpora.corpus import Corpus
from dualprocess.corpora.events import read_events

COLUMNS = {"field": "item", "group": "session", "order": "time"}
HEADER = "session,item,time\n"


def clicks(count=300, seed=0, *, sessions=20, items=30):
    """Random events, each at a time of its own."""
    draw = random.Random(seed)
    rows = [(draw.randrange(sessions), 100 + draw.randrange(items), at) for at in range(count)]
    return pd.DataFrame(rows, columns=["session", "item", "time"])


def saved(folder, content, name="a.csv"):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    text = content.to_csv(index=False) if isinstance(content, pd.DataFrame) else content
    (folder / name).write_bytes(text.encode())
    return folder / name


def events(*files, frame=None, **flags):
    return read_events(TextSettings(text=files, **COLUMNS | flags), frame=frame, quiet=True)


def sequences(*files, hold_out=False, **flags):
    corpus = Corpus(TextSettings(text=files, **COLUMNS | flags), hold_out=hold_out)
    return {part: [one.symbols() for one in corpus.documents(part)] for part in corpus.parts}


def obvious(frame):
    """The sessions of rows with distinct times, by their first times."""
    found = {}
    for row in sorted(frame.itertuples(), key=lambda row: row.time):
        found.setdefault(row.session, []).append(str(row.item))
    return list(map(tuple, found.values()))
