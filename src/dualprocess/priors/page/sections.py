"""The report of `prior`: new tokens beside the model's own."""

from collections.abc import Iterator, Sequence

from ...pages.page import Code, Section, Table
from ...pages.views import one_by_one
from ...results import Results
from ...results.folder_format import DIVERGED, FINISHED
from ...results.notes import read_note

_TESTS = {  # By metric: its label, its format and its meaning.
    "copied": (
        "Copies a word",
        ".0%",
        "After two examples of copying, the model's first choice is the word. Its own words are "
        "rare names. Of 64 words.",
    ),
    "other_person": (
        "Names the other person",
        ".0%",
        "After 'When A and B went to the shop, B gave a book to', its first choice is A. Of 64 "
        "prompts, so a share may be off by 12 points.",
    ),
    "repeat_loss": (
        "Loss on a repeated word",
        ".2f",
        "In held-out passages, each uncommon word that comes twice is a new token. This is the "
        "loss in nats on its later uses. The model's own word counts with all its pieces.",
    ),
    "other_loss": (
        "Loss on the words around it",
        ".2f",
        "In the same passages. It is higher with new tokens, which have no meaning.",
    ),
    "ordinary_loss": (
        "Loss on ordinary text",
        ".3f",
        "The same passages as they were written. The rise is what the idle new words cost: a "
        "thousand, in both their forms, or fewer in a small vocabulary.",
    ),
}
_LIMIT = (
    "A new token has no meaning until the context or training gives it one. The model can read it "
    "and use it again, but will not bring it up unprompted."
)


def sections(results: Sequence[Results]) -> list[Section]:
    found = []
    for folder, suffix, _ in one_by_one(results):
        blocks = [*findings(folder), summary(folder)]
        found.append(Section(f"New tokens beside the model's own{suffix}", blocks))
        note = read_note(folder.path, "samples-prior", {"completions": [[str]]})
        if note and note["completions"]:
            header = ["Prompt", "In the model's own pieces", "As new tokens"]
            caption = "The model's first choices. In the last column, each made-up word is new."
            table = Table(header, note["completions"])
            found.append(Section(f"Completions{suffix}", [caption, table]))
    terms = [[label, meaning] for label, _, meaning in _TESTS.values()]
    return [*found, Section("Terms", [Table(["Test", "Meaning"], terms)])]


def findings(results: Results) -> Iterator[str | Code]:
    run = results.runs.iloc[0] if len(results.runs) else None
    if run is not None and run["status"] == DIVERGED:
        yield "Learning diverged, and left no prior. Lower --lr, and choose a new --out."
        return
    if run is None or run["status"] != FINISHED:
        yield "Learning has not finished. Run the same command again to resume it."
        return
    losses = [metrics["loss"] for metrics in _by_step(results)]
    change = f"The held-out loss went from {losses[0]:.2f} to {losses[-1]:.2f}."
    if run["best_step"]:
        yield f"The learnt prior of {run['model']} is saved. {change}"
    else:
        yield f"Learning did not beat the fitted prior, so that one is saved. {change}"
    yield Code(f"add_tokens(model, words, tokenizer=tokenizer, prior={str(results.path)!r})")
    yield _LIMIT


def summary(results: Results) -> Table:
    steps = _by_step(results)
    header = ["Test", "Own tokens", "Fitted prior", "Learnt prior"]
    rows = []
    for name, (label, style, _) in _TESTS.items():
        if steps and name in steps[0]:
            values = [steps[0][f"own_{name}"], *(metrics.get(name) for metrics in steps)]
            rows.append([label, *("" if x is None else format(x, style) for x in values)])
    return Table(header[: 2 + len(steps)], rows)


def _by_step(results: Results) -> list[dict[str, float]]:
    """The metrics of the fitted prior and then, once it has finished, those of the learnt one."""
    return [
        dict(zip(rows["metric"], rows["value"], strict=True))
        for _, rows in results.metrics.groupby("step")
    ]
