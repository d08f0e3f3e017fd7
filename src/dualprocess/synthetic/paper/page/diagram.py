"""A diagram of the paper's task, for its figure 1."""

from matplotlib.axes import Axes

_FILLS = {"noun": "#CFE6F5", "adjective": "#FBDCC8", "new": "white", "copula": "0.92"}
_CLASSES = {"dog": "noun", "red": "adjective", "is": "copula", "bluk": "new", "wug": "new"}
_SENTENCES = {
    "A noun is asked about": "dog is red dog red dog dog",
    "An adjective, in the other word order": "is red dog red red red red",
    "New tokens: only their places tell": "bluk is wug bluk wug bluk bluk",
    "Switched: by place, red is the noun": "red is dog red dog red red",
}
_PLACES = (0, 1, 2, 3.4, 4.8, 5.8, 6.8)
_HEADINGS = {"sentence": 1, "query": 3.4, "answer": 5.8}


def draw_task(axis: Axes) -> None:
    """Four sentences with their queries and answers. A token's colour is its usual class."""
    for heading, place in _HEADINGS.items():
        axis.text(place, -0.9, heading, ha="center", va="center", fontweight="bold")
    for row, (remark, sentence) in enumerate(_SENTENCES.items()):
        axis.text(-0.4, row - 0.4, remark, va="center", fontsize=8, color="0.3")
        for place, word in zip(_PLACES, sentence.split(), strict=True):
            box = {"boxstyle": "round", "facecolor": _FILLS[_CLASSES[word]], "edgecolor": "0.6"}
            axis.text(place, row, word, ha="center", va="center", fontsize=8, bbox=box)
    axis.set(title="The task", xlim=(-0.6, 7.4), ylim=(len(_SENTENCES) - 0.6, -1.2))
    axis.set_axis_off()
