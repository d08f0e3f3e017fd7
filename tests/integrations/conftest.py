import gc
import os
import warnings
from unittest import mock

import pytest


@pytest.fixture(autouse=True)
def fresh_frameworks():
    """The frameworks keep their settings in the environment and in the process."""
    from accelerate.state import AcceleratorState, GradientState

    warnings.filterwarnings("ignore", ".*untied head")  # As the shared run's model has.
    gc.freeze()  # Trainer collects garbage in every run, and would walk all that is imported.
    with mock.patch.dict(os.environ):
        yield
    gc.unfreeze()
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()
