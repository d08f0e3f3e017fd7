"""Memory does not follow the corpus."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import random, sys, tempfile
from pathlib import Path
from dualprocess.corpora.treebanks.sentence import Sentence
from dualprocess.probing.tasks.base import Split
from dualprocess.probing.tasks.tagging import tagging_task
from tests.probing import tiny

network, draw = tiny.network(hidden_size=384, num_hidden_layers=1), random.Random(0)
for count in (400, 4_000):
    texts = [tuple(draw.choices(tiny.ADJECTIVES, k=30)) for _ in range(count)]
    sentences = [Sentence(t, "", tuple(word[-1] for word in t)) for t in texts]
    task = tagging_task("cpos", Split(sentences, sentences[:50]))
    with tempfile.TemporaryFile(dir=sys.argv[1]) as file:
        task.score(tiny.vectors_of(network, task.words(), file, Path(sys.argv[1])))
        peak = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
        print(file.seek(0, 2), int(peak) * 1024)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_ten_times_the_words_take_little_more_memory(tmp_path, pytestconfig):
    command = [sys.executable, "-c", SCRIPT, tmp_path]
    # Otherwise glibc holds on to a few freed chunks, a different number in each run.
    env = os.environ | {"MALLOC_MMAP_THRESHOLD_": str(2**20)}
    done = subprocess.run(
        command, cwd=pytestconfig.rootpath, env=env, capture_output=True, check=True
    )
    few_bytes, small_peak, many_bytes, large_peak = map(int, done.stdout.split())
    assert many_bytes == 10 * few_bytes > 150e6
    assert large_peak - small_peak < 2 * many_bytes / 3  # A third of the vectors in float32.
