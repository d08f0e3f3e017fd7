"""The default corpus: the English Web Treebank of Universal Dependencies, fetched once."""

import os
from pathlib import Path

import platformdirs
import pooch

from ...common.errors import InputError

_URL = "https://raw.githubusercontent.com/UniversalDependencies/UD_English-EWT/r2.16"
_SHA256 = {
    "train": "3fb78e2b55482c8ee00caa653af436c88c9e5bc9a73ce26e4ae3ddc79d2b7e7b",
    "dev": "531a54ff90d6ab12201c5a50c3e78e6ddac4de69abc4bce5d275d3cd29efe2b6",
}


def fetch_ewt() -> tuple[Path, Path]:
    """The training and development files, downloaded unless the cache holds intact copies.

    `DUALPROCESS_CACHE` moves the cache, and `DUALPROCESS_EWT_URL` names a mirror.
    """
    cache = Path(os.environ.get("DUALPROCESS_CACHE") or platformdirs.user_cache_dir("dualprocess"))
    folder = cache.expanduser() / "ud-english-ewt-r2.16"
    base = (os.environ.get("DUALPROCESS_EWT_URL") or _URL).rstrip("/")
    files = {folder / f"en_ewt-ud-{split}.conllu": digest for split, digest in _SHA256.items()}
    for file, digest in files.items():
        try:
            pooch.retrieve(f"{base}/{file.name}", f"sha256:{digest}", file.name, folder)
        except (OSError, ValueError) as error:
            wanted = [other.name for other in files if other == file or not other.exists()]
            raise InputError(
                f"cannot fetch the default corpus, UD English EWT: {_cause(error, file)}. "
                f"Get {' and '.join(f'{base}/{name}' for name in wanted)}, to put in {folder}; "
                "or name a corpus with --train and --dev"
            ) from None
    train, dev = files
    return train, dev


def _cause(error: Exception, file: Path) -> str:
    if not isinstance(error, OSError):
        cause = f"the download of {file.name} failed its checks ({str(error).partition('. ')[0]})"
    elif (response := getattr(error, "response", None)) is not None:
        cause = f"the server answered {response.status_code}"
    else:
        cause = error.strerror or "the server cannot be reached"
    return f"{file} has the wrong checksum, and {cause}" if file.exists() else cause
