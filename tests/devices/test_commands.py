"""Every command on a pretended GPU. This is no test on a real one."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from accelerate.state import AcceleratorState

from dualprocess.cli import main
from dualprocess.cli.commands import COMMANDS
from dualprocess.models.network import Network
from tests.devices.pretended import pretended_gpu
from tests.probing import tiny
from tests.training import toy

pytestmark = [
    pytest.mark.skipif(torch.cuda.is_available(), reason="there is a real GPU"),
    pytest.mark.filterwarnings("ignore:.*CUDA is not available"),
]
LAB = "--vocab 20 --layers 1 --batch 4 --engine plain"
SHORT = "--text text.txt --steps 2 --batch 2 --length 8 --evals 1 --eval-size 4"
SYMBOLS = f"{SHORT} --examples 10 --symbols --model-config llama.json"
PLAIN, COPYING = "language/checkpoints/step-0", "copy/checkpoints/step-0"
LINES = [
    "demo --engine plain",
    "paper --figures 1 --engine plain",
    f"train {LAB} --width 8 --feed-forward 8 --steps 3 --every 2 --evals 1 --eval-size 10",
    f"tune {LAB} --steps 20 --every 1 --until 5 --reset-std 1 --keep-top 0 --budget 4",
    f"tokens {COPYING} --text text.txt --verify 3 --measure 3 --length 8",
    "tokens gpt2 --text text.txt --verify 3 --measure 3 --length 8",
    "probe gpt2 --train toy.conllu --examples 10 --tasks strategy dist syllogism",
    f"pretrain {SHORT} --examples 10 --symbols --model-config bert.json --every 1 --keep-top 2",
    f"pretrain {SYMBOLS} --causal --vocab 20 --new-tokens copy",
    f"pretrain {SYMBOLS} --causal --vocab 20 --new-tokens alias",
    f"finetune {PLAIN} {SHORT} --examples 10 --p 0.5",
    f"adapt gpt2 {SHORT} --extend 4",
    "prior gpt2 --steps 2 --batch 2",
    f"predict {COPYING} --text text.txt",
    "predict gpt2 --text text.txt",
]
# These have no tiny size, and are stopped after so many operations. The rest is `train`'s loop.
STOPPED = {"demo": 100, "paper": 100, "tune": 2_000}


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    released = Path(__file__).parents[1] / "release" / "format-1"
    monkeypatch.chdir(shutil.copytree(released, tmp_path / "here"))
    tiny.save("gpt2", "gpt2")
    Path("bert.json").write_text(json.dumps(toy.CONFIG))
    monkeypatch.setattr("dualprocess.studies.reporting.build", lambda out: None)
    monkeypatch.setattr("dualprocess.probing.tasks.structural._LEAST_STEPS", 2)
    yield
    AcceleratorState._reset_state(reset_partial_state=True)  # It would keep the device.


@pytest.mark.slow
@pytest.mark.usefixtures("inputs")
def test_a_fit_stays_on_the_cpu_and_says_so(capsys):
    Path("few.txt").write_text("".join(f"a{n % 5} b{n % 3} c{n % 7}\n" for n in range(12)))
    with pretended_gpu() as gpu:
        assert main(["fit", "--text", "few.txt", "--out", "few", "--device", "cuda"]) == 0
        assert main(["predict", "few", "--text", "few.txt", "--device", "cuda"]) == 0
    assert not gpu.faults and "fit runs on the CPU" in capsys.readouterr().err


def test_every_command_that_computes_is_tried():
    assert {line.split()[0] for line in LINES} == COMMANDS.keys() - {"report", "fit"}


@pytest.mark.slow
@pytest.mark.usefixtures("inputs")
@pytest.mark.parametrize("line", LINES, ids=lambda line: line.split()[0])
def test_a_command_keeps_to_its_device(line):
    most = STOPPED.get(line.split()[0])
    with pretended_gpu(most_operations=most) as gpu:
        status = main([*line.split(), "--device", "cuda", "--quiet"])
    assert (status, gpu.faults) == (130 if most else 0, set())
    assert gpu.operations > 50


@pytest.mark.usefixtures("inputs")
def test_a_command_that_leaves_its_input_behind_is_caught(monkeypatch):
    monkeypatch.setattr(Network, "guesses", torch.no_grad()(Network._guesses))
    with pretended_gpu() as gpu:
        main(["tokens", "gpt2", "--verify", "3", "--device", "cuda", "--quiet"])
    assert any("mixed devices in embedding" in fault for fault in gpu.faults)


@pytest.mark.parametrize(
    ("work", "faults"),
    [
        (lambda x: x + torch.ones(3), ["mixed devices in add"]),
        (lambda x: torch.ones(3)[x.long()], ["mixed devices in index"]),
        (lambda x: x.to("cpu") * x, ["mixed devices in mul"]),
        (lambda x: x.numpy(), ["NumPy"]),
        (lambda x: torch.ones(3).double().to(x.device), ["float64"]),
        (lambda x: x.normal_(generator=torch.Generator()), ["a CPU generator in normal_"]),
        (lambda x: x[torch.arange(2)] * torch.tensor(2) + x.new_tensor([1, 2]), []),
        (lambda x: (x.cpu().double() + torch.ones(3)).numpy(), []),
    ],
)
def test_the_pretence_has_a_gpus_rules(work, faults):
    with pretended_gpu() as gpu:
        work(torch.ones(3, device="cuda"))
    assert [fault.partition(" at ")[0] for fault in gpu.faults] == faults
