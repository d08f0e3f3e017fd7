"""Fetching the default corpus, from a server on the loopback address."""

import gzip
import hashlib

import pytest

from dualprocess import InputError
from dualprocess.corpora.treebanks import ewt
from tests.corpora.loopback import serving

FILES = {"/en_ewt-ud-train.conllu": b"training text", "/en_ewt-ud-dev.conllu": b"dev text"}
REAL_SUMS = dict(ewt._SHA256)


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """The files that the mirror serves, and the paths that it was asked for."""
    files, asked = dict(FILES), []

    def answer(method, path):
        asked.append(path)
        return (200, {}, files[path]) if path in files else (404, {}, b"")

    for split, content in zip(("train", "dev"), FILES.values(), strict=True):
        monkeypatch.setitem(ewt._SHA256, split, hashlib.sha256(content).hexdigest())
    monkeypatch.setenv("DUALPROCESS_CACHE", str(tmp_path))
    with serving(answer) as url:
        monkeypatch.setenv("DUALPROCESS_EWT_URL", url)
        yield files, asked


def test_it_is_fetched_once_and_again_if_damaged(mirror):
    _, asked = mirror
    train, dev = ewt.fetch_ewt()
    assert [train.read_bytes(), dev.read_bytes()] == list(FILES.values())
    assert ewt.fetch_ewt() == (train, dev)
    assert asked == list(FILES)
    dev.write_bytes(b"dev")
    assert ewt.fetch_ewt()[1].read_bytes() == b"dev text"


@pytest.mark.parametrize(("served", "cause"), [(b"a login page", "SHA256"), (None, "answered 404")])
def test_a_wrong_download_is_not_kept(mirror, tmp_path, served, cause):
    files, _ = mirror
    files.clear()
    if served:
        files["/en_ewt-ud-train.conllu"] = served
    with pytest.raises(InputError, match=cause):
        ewt.fetch_ewt()
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_offline_it_says_what_to_get_and_following_that_works(mirror, tmp_path, monkeypatch):
    with serving(None) as closed:
        monkeypatch.setenv("DUALPROCESS_EWT_URL", closed)
    with pytest.raises(InputError, match="cannot be reached") as caught:
        ewt.fetch_ewt()
    folder = tmp_path / "ud-english-ewt-r2.16"
    assert str(folder) in str(caught.value)
    for path, content in FILES.items():
        assert closed + path in str(caught.value)
        (folder / path.lstrip("/")).write_bytes(content)
    train, _ = ewt.fetch_ewt()
    train.write_bytes(b"another release")
    with pytest.raises(InputError, match=r"train\.conllu has the wrong checksum"):
        ewt.fetch_ewt()
    assert train.read_bytes() == b"another release"


def test_the_checksums_are_those_of_the_release(shared_data):
    for split, wanted in REAL_SUMS.items():
        packed = (shared_data / f"ud-english-ewt/en_ewt-ud-{split}.conllu.gz").read_bytes()
        assert hashlib.sha256(gzip.decompress(packed)).hexdigest() == wanted
