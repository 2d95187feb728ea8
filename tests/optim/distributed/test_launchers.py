"""However it was started, a process joins the others, raises, or really is alone."""

import importlib.util
import os
import socket
import subprocess
import sys

import pytest

from benchmarks.hosts import MPIEXEC
from plugrad.optim.distributed import launchers

SBATCH = "SLURM_JOB_ID=7 SLURM_NTASKS=4 SLURM_PROCID=0"
SRUN = f"{SBATCH} SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=4"
TORCHRUN = "TORCHELASTIC_RUN_ID=none RANK=0 LOCAL_RANK=0 WORLD_SIZE=4"
SAY_SIZE = "from plugrad.optim import distributed as d; print(f'<{d.world_size()}>')"

needs_mpi = pytest.mark.skipif(
    not (MPIEXEC and importlib.util.find_spec("mpi4py")), reason="needs mpiexec and mpi4py"
)


def variables(text):
    return dict(word.split("=") for word in text.split())


def run(*command, settings=""):
    environment = os.environ | variables(settings)
    job = subprocess.run(
        command, env=environment, input="", capture_output=True, text=True, timeout=300
    )
    return job.returncode, job.stdout + job.stderr


@pytest.mark.parametrize(
    "settings",
    [
        "",
        SBATCH,
        f"{SBATCH} WORLD_SIZE=4",
        f"{SRUN} SLURM_STEP_NUM_TASKS=1",
        f"{SRUN} SLURM_PTY_PORT=4000",
        f"{SRUN} OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=1 PMIX_RANK=0",
        f"{TORCHRUN} WORLD_SIZE=1",
        "RANK=captain WORLD_SIZE=huge",
    ],
)
def test_a_single_process_raises_no_alarm(monkeypatch, settings):
    monkeypatch.setattr(os, "environ", variables(settings))
    assert launchers.mpi_launch() is None


@pytest.mark.parametrize(
    ("settings", "size"),
    [
        (SRUN, 4),
        (f"{SRUN} PMIX_RANK=0", 4),
        (f"{SRUN} SLURM_PTY_PORT=4000 SLURM_PROCID=1", 4),
        (f"{SRUN} SLURM_STEP_NUM_TASKS=1 PMI_RANK=0 PMI_SIZE=8", 8),
        (f"{SRUN} RANK=0 WORLD_SIZE=4", 4),
        ("MV2_COMM_WORLD_RANK=0 MV2_COMM_WORLD_SIZE=2", 2),
        ("JSM_NAMESPACE_RANK=0 JSM_NAMESPACE_SIZE=2 PMIX_RANK=0", 2),
        ("PALS_RANKID=0", None),
    ],
)
def test_mpi_is_asked_to_join_the_innermost_launch(monkeypatch, settings, size):
    monkeypatch.setattr(os, "environ", variables(settings))
    assert launchers.mpi_launch().size == size


@pytest.mark.parametrize(
    "settings",
    [
        TORCHRUN,
        f"{SRUN} PMI_RANK=0 PMI_SIZE=4 {TORCHRUN}",
        f"{SRUN} SLURM_STEP_NUM_TASKS=1 LOCAL_RANK=1 WORLD_SIZE=2",
        "RANK=0 WORLD_SIZE=2",
        "HOROVOD_RANK=0 HOROVOD_SIZE=2",
    ],
)
def test_a_launcher_without_mpi_raises(monkeypatch, settings):
    monkeypatch.setattr(os, "environ", variables(settings))
    with pytest.raises(RuntimeError, match=r"MPI cannot join them.*mpiexec -n N"):
        launchers.mpi_launch()


@needs_mpi
@pytest.mark.parametrize("settings", [SRUN, "OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=2"])
def test_a_launch_that_mpi_does_not_see_raises(settings):
    status, output = run(sys.executable, "-c", SAY_SIZE, settings=settings)
    assert status != 0 and "MPI sees only one" in output and "srun --mpi=" in output, output


def test_independent_tasks_can_say_so():
    settings = f"{SRUN} {TORCHRUN} PLUGRAD_ALONE=1"
    assert run(sys.executable, "-c", SAY_SIZE, settings=settings) == (0, "<1>\n")


def test_a_missing_mpi4py_is_named():
    code = f"import sys; sys.modules['mpi4py'] = None; {SAY_SIZE}"
    status, output = run(sys.executable, "-c", code, settings=SRUN)
    assert status != 0 and 'pip install ".[mpi]"' in output, output


@needs_mpi
def test_hydra_is_joined_through_a_port_too():
    command = [MPIEXEC, "-pmi-port", "-localhost", "127.0.0.1", "-n", "2"]
    status, output = run(*command, sys.executable, "-c", SAY_SIZE)
    assert status == 0 and output.count("<2>") == 2, output


@needs_mpi
def test_a_ranks_child_is_alone_but_a_job_that_it_launches_is_joined():
    code = f"""
import os, subprocess, sys
from plugrad.optim import distributed
if distributed.rank() == 0:
    os.environ.update(RANK="0", WORLD_SIZE="2")  # as a script does that also uses PyTorch
    for launcher in [], [{MPIEXEC!r}, "-n", "2"]:
        subprocess.run([*launcher, sys.executable, "-c", {SAY_SIZE!r}], input="", check=True)
"""
    status, output = run(MPIEXEC, "-n", "2", sys.executable, "-c", code)
    assert (status, output.count("<1>"), output.count("<2>")) == (0, 1, 2), output


@pytest.mark.extended
def test_torchrun_itself_raises():
    pytest.importorskip("torch")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        address = ["--master-addr=127.0.0.1", f"--master-port={spare.getsockname()[1]}"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *address]
    status, output = run(*torchrun, "--no-python", sys.executable, "-c", SAY_SIZE)
    assert status != 0 and "WORLD_SIZE=2" in output and "mpiexec -n N" in output, output
    assert "<1>" not in output
