"""Every check that needs two processes, in one launch of `torchrun`: a launch takes seconds."""

import io
import re
import runpy
from contextlib import redirect_stdout
from unittest import mock

import pytest
import torch.distributed as dist

from tests.forgetting import rank_checks as library
from tests.forgetting import ranks
from tests.integrations import rank_checks as frameworks


def fsdp_example(_):
    """In the process group that the checks share."""
    group = {"init_process_group": mock.DEFAULT, "destroy_process_group": mock.DEFAULT}
    with mock.patch.multiple(dist, **group), redirect_stdout(io.StringIO()) as output:
        runpy.run_path(str(ranks.ROOT / "examples" / "fsdp_recommender.py"), run_name="__main__")
    resets = re.findall(r"reset at step (\d+)", output.getvalue())
    assert resets == (["10", "20"] if dist.get_rank() == 0 else [])


CHECKS = [fsdp_example, *library.CHECKS, *frameworks.CHECKS]


@pytest.mark.slow
def test_both_ranks_pass_every_check(tmp_path):
    ranks.launch("tests.integrations.test_two_ranks", CHECKS, tmp_path)


if __name__ == "__main__":
    ranks.run_checks(CHECKS)
