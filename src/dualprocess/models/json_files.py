"""Changing a model's JSON files as little as possible."""

import json
import shutil
from pathlib import Path
from typing import Any

Json = dict[str, Any]


def read_json(file: Path) -> Json:
    return json.loads(file.read_bytes())


def write_json(file: Path, content: Json, original: Path | None = None) -> None:
    """Write `content`. If `original` holds just that, it is copied byte for byte."""
    if original is not None and read_json(original) == content:
        shutil.copyfile(original, file)
    else:
        file.write_bytes(f"{json.dumps(content, indent=2, ensure_ascii=False)}\n".encode())


def edited(content: Json, before: Json, after: Json) -> Json:
    """`content`, with each value that has changed from `before` to `after`.

    Those two are what transformers made of it, and so have its defaults and its names.
    """
    result = dict(content)
    for key, now in after.items():
        was = before.get(key)
        is_section = all(isinstance(part, dict) for part in (was, now, content.get(key)))
        if is_section and key != "dualprocess":  # Our own facts are replaced whole.
            result[key] = edited(content[key], before[key], now)
        elif now != was:
            result[key] = now
    return result
