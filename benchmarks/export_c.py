"""Exported C, built for this machine, beside `jit`: `python -m benchmarks.export_c`.

Each row is a training step from `workloads`, on as many threads as `jit` uses. The C is called
through ctypes, which adds about a microsecond.
"""

import argparse
import ctypes
import os
import re
import shlex
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

import plugrad as pg
from benchmarks.libraries.with_plugrad import Library
from benchmarks.workloads import WORKLOADS
from plugrad.backends.numpy.compiler.executable import thread_count

ROUNDS = 5


def exported(step, batch, folder, flags):
    """A function that takes one step in C and returns the loss, and the seconds to build it."""
    source, built = folder / "model.c", folder / "model.so"
    pg.export(step, tuple(batch), source, threads=thread_count(), data_file=True)
    start = time.perf_counter()
    command = [*shlex.split(os.environ.get("CC", "cc")), *flags, "-shared", "-fPIC", "-pthread"]
    subprocess.run([*command, source, "-lm", "-o", built], check=True)
    seconds = time.perf_counter() - start

    library = ctypes.CDLL(str(built))
    header = source.with_suffix(".h").read_text()
    state = np.zeros(64 + int(re.search(r"memory\[(\d+)\]", header)[1]), np.uint8)
    loss = np.zeros((), re.search(r'"output": (\w+)', header)[1])
    arrays = [state, *(np.ascontiguousarray(x.numpy()) for x in batch), loss]
    pointers = [x.ctypes.data_as(ctypes.c_void_p) for x in arrays]
    assert library.model_init(pointers[0], bytes(source.with_suffix(".data"))) == 0

    def run():
        assert library.model_run(*pointers) == 0
        return loss.item()

    return run, seconds


def race(functions, seconds):
    """The median time of each. They take turns, long enough for the other's threads to sleep."""
    times = [[] for _ in functions]
    for _ in range(ROUNDS):
        for function, own in zip(functions, times, strict=True):
            end, stop = 0, time.perf_counter() + seconds / ROUNDS
            while end < stop:
                start = time.perf_counter()
                function()
                end = time.perf_counter()
                own.append(end - start)
    return [float(np.median(own)) for own in times]


def measure(name, flags, seconds):
    """The seconds of a step under `jit` and in C, and of building that. Their losses must agree."""
    step, batch = Library("numpy", compiled=True).training_step(WORKLOADS[name](odd=False))
    with tempfile.TemporaryDirectory() as folder:
        in_c, building = exported(step, batch, Path(folder), flags)
    functions = [lambda: step(*batch).item(), in_c]
    np.testing.assert_allclose(*([f() for _ in range(3)] for f in functions), rtol=1e-4)
    return *race(functions, seconds), building


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-w", "--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--flags", type=shlex.split, default="-O2 -march=native")
    parser.add_argument("--seconds", type=float, default=1.0, help="for each timing")
    options = parser.parse_args()
    print("| Step | `jit`, ms | C, ms | C over `jit` | Building, s |\n|---|---|---|---|---|")
    for name in options.workloads:
        jit, c, building = measure(name, options.flags, options.seconds)
        row = f"| {name} | {jit * 1e3:.3f} | {c * 1e3:.3f} | {c / jit:.2f} | {building:.1f} |"
        print(row, flush=True)


if __name__ == "__main__":
    main()
