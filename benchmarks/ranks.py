"""The section on data-parallel training."""

import os
import shutil
import subprocess
import sys
from pathlib import Path


def ranks(options):
    """Tokens per second on single-threaded MPI ranks, each with a whole batch: the best round."""
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
    if mpiexec is None:
        yield "gpt", {"2 ranks": "no mpiexec"}
        return
    program = [sys.executable, "-m", "benchmarks.data_parallel", *["--odd"] * options.odd]
    environment = os.environ | {"PLUGRAD_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    row = {"1 rank": 0.0, "2 ranks": 0.0}
    for _ in range(options.rounds):
        for count, column in enumerate(row, 1):
            output = subprocess.check_output([mpiexec, "-n", str(count), *program], env=environment)
            row[column] = max(row[column], float(output))
    yield "gpt", row
