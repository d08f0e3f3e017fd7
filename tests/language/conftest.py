import pytest

from tests.language import toy


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    return toy.write(tmp_path_factory.mktemp("language"))
