"""A real MPI job on two hosts, which are network namespaces with one link between them."""

import contextlib
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

from benchmarks.hosts import Unavailable, two_hosts

TRAINING = [sys.executable, Path(__file__).parent / "training.py"]
STEPS, NEVER = 10, "0"
GRADIENT_BYTES = 3 * 257 * 256 * 8


@pytest.fixture
def hosts():
    with contextlib.ExitStack() as stack:
        try:
            made = stack.enter_context(two_hosts())
        except Unavailable as reason:
            pytest.skip(f"cannot make two hosts: {reason}")
        yield made


def train(command):
    job = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300
    )
    losses = {int(n): float(loss) for n, loss in re.findall(r"step (\d+): (.+)", job.stdout)}
    return job, losses


def wait_until_idle(hosts):
    give_up = time.monotonic() + 60
    while hosts.processes():
        assert time.monotonic() < give_up, "a process has outlived its job"
        time.sleep(0.05)


@pytest.mark.extended
def test_two_hosts_match_one_process_and_resume_after_a_kill(hosts, tmp_path):
    job, alone = train([*TRAINING, tmp_path / "alone.safetensors", NEVER])
    assert list(alone) == list(range(1, STEPS + 1)), job.stderr

    job, whole = train(hosts.mpiexec(*TRAINING, tmp_path / "whole.safetensors", NEVER))
    assert job.returncode == 0, job.stdout + job.stderr
    assert "rank 0 of 2 on left" in job.stdout and "rank 1 of 2 on right" in job.stdout
    assert job.stdout.count("4 early starts") == 2
    assert whole == pytest.approx(alone, rel=1e-11)
    # Each host sends each step's gradients once, and the first also the initial parameters.
    sent = [count / GRADIENT_BYTES for count in hosts.bytes_sent()]
    assert STEPS + 1 <= sent[0] < STEPS + 2 and STEPS <= sent[1] < STEPS + 1

    checkpoint = tmp_path / "interrupted.safetensors"
    job, before = train(hosts.mpiexec(*TRAINING, checkpoint, 5))
    assert job.returncode != 0
    assert before.keys() >= {1, 2, 3} and before == {n: whole[n] for n in before if n < 5}
    wait_until_idle(hosts)

    job, after = train(hosts.mpiexec(*TRAINING, checkpoint, NEVER))
    assert job.returncode == 0, job.stdout + job.stderr
    assert after == {n: whole[n] for n in range(4, STEPS + 1)}
