"""Small files in every format, written for these tests, and ways of spoiling them harmlessly."""

import gzip
import unicodedata

from dualprocess.corpora.config import TextSettings
from dualprocess.corpora.corpus import Corpus


def _tabs(text):
    return "\n".join(
        line if line.startswith("#") else line.replace(" ", "\t") for line in text.split("\n")
    )


CONLLU = _tabs("""\
# sent_id = 1
# text = The café isn't open.
1 The the DET DT _ 2 det _ _
2 café café NOUN NN _ 5 nsubj _ _
3-4 isn't _ _ _ _ _ _ _ _
3 is be AUX VBZ _ 5 cop _ _
4 n't not PART RB _ 5 advmod _ _
5 open open ADJ JJ _ 0 root _ SpaceAfter=No
5.1 is be AUX VBZ _ _ _ 5:cop _
6 . . PUNCT . _ 5 punct _ _

# sent_id = 2
1 #tag #tag X ADD _ 2 nsubj _ _
2 trends trend VERB VBZ _ 0 root _ _

""")

CONLLX = _tabs("""\
1 Big _ JJ JJ _ 2 amod _ _
2 cafés _ NNS NNS _ 3 nsubj _ _
3 close _ VBP VBP _ 0 root _ _

1 -LRB- _ -LRB- -LRB- _ 2 punct _ _
2 Rome _ NNP NNP _ 0 root _ _

""")

TREES = r"""*x*x*x*x*x*x*x*x*x*x*x*x*x*x*x*x*
*x*     A banner (of sorts)   *x*
*x*x*x*x*x*x*x*x*x*x*x*x*x*x*x*x*

( (S
    (NP-SBJ-1 (DT The) (JJ|NN old) (NNS cafés) )
    (VP (VBD tried)
      (S (NP-SBJ (-NONE- *-1) )
        (VP (TO to) (VP (VB close) (ADVP-TMP=2 (-NONE- *T*-2) )))))
    (. .) ))
( (NP (-LRB- -LRB-) (CD 1\/2) (NN price) (-RRB- -RRB-) ))
"""

CONLL2003 = """\
-DOCSTART- -X- -X- O

Zoë NNP B-NP I-PER
Smith NNP I-NP I-PER
Ann NNP B-NP B-PER
left VBD B-VP O

# # B-NP O
1 CD I-NP O
( ( O O
Rome NNP B-NP I-LOC

"""

IOB2 = _tabs("""\
# sent_id = 1
1 Zoë B-PER - -
2 Smith I-PER - someone
3 left O - -

# sent_id = 2
1 # O - -
2 Rome B-LOC - -

""")

CONLL2012 = """\
#begin document (bc/x/00/x_0000); part 000
bc/x/00/x_0000  0  0    Zoë  NNP  (TOP(S(NP*  -  -  -  Ann  (PERSON*  (ARG0*  (1
bc/x/00/x_0000  0  1  Smith  NNP          *)  -  -  -  Ann        *)      *)   1)
bc/x/00/x_0000  0  2   left  VBD       (VP*  leave 01 2 Ann        *    (V*)   -
bc/x/00/x_0000  0  3   Rome  NNP      (NP*))  -  -  -  Ann     (GPE)  (ARG1*)  -
bc/x/00/x_0000  0  4     /.    .         *))  -  -  -  Ann         *       *   -

bc/x/00/x_0000  0  0    Yes   XX       (TOP*  -  -  -  -           *   -
bc/x/00/x_0000  0  1    Ann   XX          *)  -  -  -  -    (PERSON)   -

#end document
"""

SAMPLES = {
    "a.conllu": CONLLU,
    "a.conllx": CONLLX,
    "a.mrg": TREES,
    "eng.testa": CONLL2003,
    "a.iob2": IOB2,
    "a.v4_gold_conll": CONLL2012,
}

MESSY = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "crlf twice": lambda text: text.replace("\n", "\r\r\n").encode(),
    "mark": lambda text: text.encode("utf-8-sig"),
    "marks inside": lambda text: text.replace("\n\n", "\n\n\ufeff").encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big-endian": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "blank lines": lambda text: ("\n\n" + text.replace("\n\n", "\n\n \t\n\n")).encode(),
    "no last line end": lambda text: text.rstrip().encode(),
    "trailing blanks": lambda text: text.replace("\n", " \t\n").encode(),
    "spaces for tabs": lambda text: text.replace("\t", "  ").encode(),
    "decomposed": lambda text: unicodedata.normalize("NFD", text).encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip of utf-16": lambda text: gzip.compress(text.encode("utf-16")),
}


def documents(path, field="text"):
    return list(Corpus(TextSettings(text=path, field=field), quiet=True).documents("train"))
