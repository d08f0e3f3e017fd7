import tempfile

import pytest

from dualprocess.models.encoding import Text
from dualprocess.probing.vectors import Vectors, Words
from tests.probing import tiny


@pytest.fixture
def scratch_file(tmp_path):
    with tempfile.TemporaryFile(dir=tmp_path) as file:
        yield file


@pytest.fixture
def run_pass(scratch_file, tmp_path):
    """Read the wanted words with a network."""
    return lambda network, wanted: tiny.vectors_of(network, wanted, scratch_file, tmp_path)


@pytest.fixture
def planted(scratch_file):
    """Store `[words, layers, width]` vectors of our own choosing, by text."""

    def plant(by_text):
        vectors = Vectors(scratch_file, tiny.CPU)
        for text, rows in by_text.items():
            text = text if isinstance(text, Text) else Text(text)
            vectors.append([Words(text, range(len(rows)))], rows.float())
        return vectors

    return plant


@pytest.fixture(scope="session")
def corpora(tmp_path_factory):
    """CoNLL-U, trees and entity columns."""
    return tiny.write_corpora(tmp_path_factory.mktemp("corpora"))
