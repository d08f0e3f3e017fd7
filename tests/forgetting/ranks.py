"""Running a file's checks in two processes under `torchrun`, with one launch for all of them."""

import gc
import os
import socket
import subprocess
import sys
import traceback
from pathlib import Path

ROOT = Path(__file__).parents[2]


def torchrun(*arguments):
    """Run a script or module on two CPU ranks that talk over loopback."""
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": loopback, "OMP_NUM_THREADS": "1"}
    return subprocess.run(
        [*command, *arguments],
        cwd=ROOT,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def launch(module, checks, folder):
    """Require that both ranks pass each of the checks that `module` runs."""
    result = torchrun("-m", module, str(folder))
    for check in checks:
        records = [folder / f"{check.__name__}.{rank}" for rank in range(2)]
        outcomes = [record.read_text() for record in records if record.exists()]
        assert outcomes == ["passed"] * 2, "\n".join(outcomes) or result.stdout[-4000:]


def run_checks(checks):
    """On each rank: call each check with the shared folder, and record how it went."""
    import torch.distributed as dist

    folder = Path(sys.argv[1])
    dist.init_process_group("gloo")
    for check in checks:
        record = folder / f"{check.__name__}.{dist.get_rank()}"
        gc.freeze()  # Trainer collects garbage in every run, and would walk all that is imported.
        try:
            check(folder)
        except Exception:
            record.write_text(traceback.format_exc())
            raise  # The other rank may be waiting in a collective; torchrun now ends it.
        record.write_text("passed")
        dist.barrier()
    dist.destroy_process_group()
