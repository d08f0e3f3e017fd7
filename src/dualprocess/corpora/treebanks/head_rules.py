"""Which child heads a Penn constituent, after Collins (1999), appendix A."""

from collections.abc import Sequence

# The side to search from, then labels by priority. `A|B` takes whichever comes first.
_RULES = {
    "ADJP": "left NNS QP NN $ ADVP JJ VBN VBG ADJP JJR NP JJS DT FW RBR RBS SBAR RB",
    "ADVP": "right RB RBR RBS FW ADVP TO CD JJR JJ IN NP JJS NN",
    "CONJP": "right CC RB IN",
    "FRAG": "right",
    "LST": "right LS",
    "NAC": "left NN NNS NNP NNPS NP NAC EX $ CD QP PRP VBG JJ JJS JJR ADJP FW",
    "PP": "right IN TO VBG VBN RP FW",
    "PRT": "right RP",
    "QP": "left $ IN NNS NN JJ RB DT CD QP JJR JJS",
    "RRC": "right VP NP ADVP ADJP PP",
    "S": "left TO IN VP S SBAR ADJP UCP NP",
    "SBAR": "left WHNP WHPP WHADVP WHADJP IN DT S SQ SINV SBAR FRAG",
    "SBARQ": "left SQ S SINV SBARQ FRAG",
    "SINV": "left VBZ VBD VBP VB MD VP S SINV ADJP NP",
    "SQ": "left VBZ VBD VBP VB MD VP SQ",
    "UCP": "right",
    "VP": "left TO VBD VBN MD VBZ VB VBG VBP VP ADJP NN NNS NP",
    "WHADJP": "left CC WRB JJ ADJP",
    "WHADVP": "right CC WRB",
    "WHNP": "left WDT WP WP$ WHADJP WHPP WHNP",
    "WHPP": "right IN TO FW",
} | dict.fromkeys(
    ["NP", "NX", "NML"],
    "right NN|NNP|NNPS|NNS|NX|NML|POS|JJR left NP right $|ADJP|PRN CD JJ|JJS|RB|QP",
)


def head_child(label: str, children: Sequence[str], punctuation: Sequence[bool]) -> int:
    """The index of the head among the labels `children`; punctuation only as a last resort."""
    from_left = [index for index, mark in enumerate(punctuation) if not mark] or [0]
    order = from_left
    for rule in _RULES.get(label, "left").split():
        if rule in ("left", "right"):
            order = from_left if rule == "left" else from_left[::-1]
            continue
        wanted = rule.split("|")
        for index in order:
            if children[index] in wanted:
                return index
    return order[0]
