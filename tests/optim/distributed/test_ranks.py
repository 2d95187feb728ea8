"""Real MPI jobs on this machine."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import plugrad as pg
from benchmarks.hosts import MPIEXEC
from plugrad._internal import cpu_quota, usable_cores

HERE = Path(__file__).parent
pytestmark = pytest.mark.skipif(MPIEXEC is None, reason="needs mpiexec: pip install mpich")

COMPILED = [
    "collectives",
    "collectives_in_a_loop",
    "accumulation_clipping_and_a_schedule",
    "missing_gradients",
    "batch_norm_buffers",
]
OTHERS = [
    "collectives_under_more_transforms_and_dtypes",
    "optimizers_that_evaluate_the_loss",
    "dropout_masks_differ",
    "loaders_share_the_order_of_rank_0",
    "uneven_batches_and_resuming",
    "disagreements_raise_on_every_rank",
    "cores_are_shared",
    "large_tensors_go_in_pieces",
    "a_child_process_is_not_a_rank",
]
OVERLAPPED = [
    "later_layers_arrive_while_the_first_is_computed",
    "ranks_may_differ_in_order_in_layers_and_in_jit",
    "edits_before_the_step_are_what_is_averaged",
    "a_step_that_every_rank_abandons_leaves_no_trace",
    "a_step_that_one_rank_starts_again_raises_on_all",
    "another_call_or_other_parameters_raise_on_all",
    "each_dtype_is_kept_and_halves_do_not_overflow",
]


def launch(ranks, script, *arguments, **variables):
    inherited = {key: x for key, x in os.environ.items() if not key.endswith("_NUM_THREADS")}
    command = [MPIEXEC, "-n", str(ranks), sys.executable, HERE / script, *arguments]
    with subprocess.Popen(
        command,
        env={**inherited, **variables, "CORES": str(int(min(len(usable_cores()), cpu_quota())))},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as job:
        try:
            output = job.communicate(timeout=300)[0]
        finally:
            job.terminate()  # unlike a kill, this lets the launcher end its ranks
    return job.returncode, output


def assert_passes(ranks, checks, script="agreement.py", **variables):
    status, output = launch(ranks, script, *checks, **variables)
    assert status == 0 and set(checks) <= set(output.split()), output


def test_two_ranks_then_three_from_their_checkpoint_match_one_process(tmp_path):
    for ranks, setup in (2, []), (3, ["from_now_on_each_tensor_is_sent_when_ready"]):
        path = str(tmp_path / "run.safetensors")
        assert_passes(ranks, setup + COMPILED + OTHERS, CHECKPOINT=path, PLUGRAD_BACKEND="numpy")


@pytest.mark.slow
def test_two_ranks_match_one_process_on_jax():
    pytest.importorskip("jax")
    assert_passes(2, COMPILED, PLUGRAD_BACKEND="jax")


@pytest.mark.parametrize(
    ("ranks", "name"), [(3, "numpy"), pytest.param(2, "jax", marks=pytest.mark.extended)]
)
def test_the_exchange_overlaps_the_backward_pass(ranks, name):
    pytest.importorskip(name)
    assert_passes(ranks, OVERLAPPED, "overlap.py", PLUGRAD_BACKEND=name)


@pytest.mark.parametrize(
    ("how", "message"),
    [("raise", "on purpose"), ("exit", "rank 1 is at the end of its program"), ("kill", "")],
)
def test_one_failing_rank_ends_the_job_and_leaves_the_checkpoint(tmp_path, how, message):
    status, output = launch(2, "failure.py", how, tmp_path / "run.safetensors")
    assert status != 0 and message in output and "finished" not in output, output
    assert pg.load(tmp_path / "run.safetensors")["x"].tolist() == [0, 1, 2, 3]


def test_a_rank_that_fails_before_its_first_call_ends_the_job(tmp_path):
    status, output = launch(2, "failure.py", "early", tmp_path / "run.safetensors")
    assert status != 0 and "on purpose" in output, output
