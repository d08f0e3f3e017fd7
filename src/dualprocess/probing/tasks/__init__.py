"""What can be probed for: a file for each family of tasks, and a line here for each task.

A task that names an annotation of `Sentence` is made once, as `maker(name, split, settings)`. The
others are made for each model, as `maker(name, network, examples, seed)`.
"""

from pkgutil import resolve_name
from typing import Any, NamedTuple


class TaskKind(NamedTuple):
    maker: str
    annotation: str = ""

    def make(self, *arguments: Any) -> Any:
        return resolve_name(f"{__name__}.{self.maker}")(*arguments)


TASKS = {
    "strategy": TaskKind("strategy:strategy_task", "cpos"),
    "cpos": TaskKind("tagging:tagging_task", "cpos"),
    "fpos": TaskKind("tagging:tagging_task", "fpos"),
    "dep": TaskKind("tagging:tagging_task", "relations"),
    "ner": TaskKind("tagging:tagging_task", "entities"),
    "phrase-start": TaskKind("tagging:tagging_task", "phrases"),
    "phrase-end": TaskKind("tagging:tagging_task", "phrases"),
    "depth": TaskKind("structural:structural_task", "heads"),
    "dist": TaskKind("structural:structural_task", "heads"),
    "prev": TaskKind("generated:generated_task"),
    "dup": TaskKind("generated:generated_task"),
    "ind": TaskKind("generated:generated_task"),
}
GENERATED = [name for name, kind in TASKS.items() if not kind.annotation]
