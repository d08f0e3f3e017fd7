import gc
import os
from pathlib import Path

import pytest

# Test workers share the cores; threads that spin while they wait would slow them all.
os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_collection_modifyitems(items):
    """The demo takes minutes. Started last, it would leave the other workers idle."""
    items.sort(key=lambda item: item.path.name != "test_demo.py")


def pytest_runtest_setup():
    """Every `Trainer` collects garbage, and would walk through all that earlier tests imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    """Toy text and model configs, for the commands that train."""
    from tests.training import toy

    return toy.write(tmp_path_factory.mktemp("language"))


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    from tests.probing import tiny

    return tiny.save(tmp_path_factory.mktemp("bert"))


@pytest.fixture(scope="session")
def shared_data():
    """A folder of real corpora, which the repository does not carry."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("DUALPROCESS_TEST_DATA", default))
    if not folder.is_dir():
        pytest.skip("no real corpora: set DUALPROCESS_TEST_DATA to a folder that holds them")
    return folder
