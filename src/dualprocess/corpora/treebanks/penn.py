"""The Penn Treebank's tags and spellings."""

import re
import sys
from dataclasses import replace

from .sentence import Column, Sentence

_BY_CLASS = {
    "ADJ": "JJ JJR JJS AFX",
    "ADP": "IN RP",
    "ADV": "RB RBR RBS WRB",
    "AUX": "MD BES HVS",
    "CCONJ": "CC",
    "DET": "DT PDT WDT",
    "INTJ": "UH",
    "NOUN": "NN NNS",
    "NUM": "CD",
    "PART": "POS TO",
    "PRON": "PRP PRP$ WP WP$ EX",
    "PROPN": "NNP NNPS",
    "PUNCT": ". , : `` '' \" ( ) -LRB- -RRB- HYPH NFP",
    "SYM": "$ # SYM",
    "VERB": "VB VBD VBG VBN VBP VBZ",
    "X": "FW LS XX ADD GW",
}
COARSE = {tag: name for name, tags in _BY_CLASS.items() for tag in tags.split()}
_BRACKETS = {"-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}"}
_QUOTES = {"``": '"', "''": '"', "`": "'"}
_ESCAPE = re.compile("|".join(_BRACKETS) + r"|\\[/*]")


def coarse(tag: str) -> str:
    """The universal class of a Penn tag. A tag of another set stays as it is."""
    return sys.intern(COARSE.get(tag, tag))


def coarse_column(tags: Column | None) -> Column | None:
    return tags and tuple(tag and coarse(tag) for tag in tags)


def with_quotes(sentence: Sentence) -> Sentence:
    """With quotation marks in place of Penn's tokens for them."""
    return replace(sentence, words=tuple(_QUOTES.get(word, word) for word in sentence.words))


def unescaped(word: str) -> str:
    r"""The word as a model would have met it: `(` for `-LRB-`, `1/2` for `1\/2`."""
    return sys.intern(_ESCAPE.sub(lambda found: _BRACKETS.get(found[0], found[0][-1]), word))
