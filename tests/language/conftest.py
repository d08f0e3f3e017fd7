import pytest

from tests.language import toy


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    return toy.write(tmp_path_factory.mktemp("language"))


@pytest.fixture
def no_report(monkeypatch):
    monkeypatch.setattr("dualprocess.studies.reporting.build", lambda folder: None)
