"""Telling from the environment what started this process, and how many others with it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

ALONE = "PLUGRAD_ALONE"
_PARENT_JOB = "PLUGRAD_PARENT_JOB"

# Each launcher's variables for a process's number and for how many there are. MPI's own come
# first, since they may start their helpers through a scheduler, whose variables count those.
_MPI_CAN_JOIN = [
    ("Open MPI's mpiexec", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MVAPICH's mpirun_rsh", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("a PMI launcher", "PMI_RANK", "PMI_SIZE"),  # MPICH, Intel MPI, Flux, srun --mpi=pmi2
    ("a PMI launcher", "PMI_ID", None),  # mpiexec -pmi-port
    ("jsrun", "JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE"),
    ("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),  # SLURM_NTASKS is only what sbatch reserved
    ("Cray's mpiexec", "PALS_RANKID", None),
    ("a PMIx launcher", "PMIX_RANK", None),
    ("a PMI launcher", "PMI_RANK", None),
]
_MPI_CANNOT_JOIN = [
    ("torchrun or its like", "LOCAL_RANK", "WORLD_SIZE"),
    ("torchrun or its like", "RANK", "WORLD_SIZE"),
    ("horovodrun", "HOROVOD_RANK", "HOROVOD_SIZE"),
]
_TORCHRUN = "TORCHELASTIC_RUN_ID"
_JOB_NAMES = ("PMI_FD", "PMI_PORT", "PMIX_NAMESPACE", "SLURM_JOB_ID", "SLURM_STEP_ID", _TORCHRUN)


class Launch(NamedTuple):
    """What a launcher has told this process."""

    launcher: str
    rank: int
    size: int | None  # not every launcher says
    evidence: str

    @property
    def has_company(self) -> bool:
        return self.rank > 0 or (self.size or 1) > 1

    def error(self, problem: str) -> RuntimeError:
        return RuntimeError(
            f"{self.launcher} started several processes ({self.evidence}), but {problem}, so each "
            "would train alone. Start them with `mpiexec -n N python ...`, using the mpiexec of "
            "the MPI library that mpi4py loads, or with `srun --mpi=pmi2` or `--mpi=pmix`, "
            f"whichever that library speaks. If they are meant to be independent, set {ALONE}=1"
        )


def mpi_launch() -> Launch | None:
    """The launch that MPI should join, if any. One that it cannot join raises."""
    own = next(iter(_launches(_MPI_CAN_JOIN)), None)
    if own is not None and (own.size == 1 or _is_interactive_shell(own)):
        own = None
    # A job script may copy MPI's numbers into PyTorch's variables, but torchrun starts processes.
    if own is None or _TORCHRUN in os.environ:
        for other in _launches(_MPI_CANNOT_JOIN):
            if other.has_company:
                raise other.error("MPI cannot join them")
    return own


def _launches(table: Sequence[tuple[str, str, str | None]]) -> list[Launch]:
    found = []
    for launcher, *variables in table:
        texts = {name: os.environ.get(name, "") for name in variables if name}
        if all(text.isdecimal() for text in texts.values()):
            rank, *size = map(int, texts.values())
            evidence = ", ".join(f"{name}={text}" for name, text in texts.items())
            found.append(Launch(launcher, rank, size[0] if size else None, evidence))
    return found


def _is_interactive_shell(launch: Launch) -> bool:
    """`srun -n 4 --pty bash` gives task 0 the terminal, and the other shells end at once."""
    return launch.launcher == "srun" and launch.rank == 0 and "SLURM_PTY_PORT" in os.environ


def is_kept_apart() -> bool:
    """Whether the user has said so, or this is a rank's child, which inherits its variables."""
    if os.environ.get(ALONE, "0") not in ("", "0"):
        return True
    parent_job = os.environ.get(_PARENT_JOB)
    return parent_job is not None and all(name in parent_job for name in _job())


def keep_children_apart() -> None:
    """This process's children are not ranks, unless a launcher makes a new job of them."""
    os.environ.pop("PMI_FD", None)  # MPI has read it, and a new mpiexec may pick the same number
    os.environ[_PARENT_JOB] = "".join(_job())


def _job() -> list[str]:
    return [f"{name}={os.environ[name]};" for name in _JOB_NAMES if name in os.environ]
