"""Exported C, built for this machine, beside `jit`.

Each row is a training step from `workloads`, on as many threads as `jit` uses. The C is called
through ctypes, which adds about a microsecond.
"""

import ctypes
import functools
import os
import re
import shlex
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

import plugrad as pg
from benchmarks.contest import race
from benchmarks.libraries.with_plugrad import Library
from benchmarks.workloads import WORKLOADS
from plugrad.backends.numpy.compiler.executable import thread_count

FLAGS = ["-O2", "-march=native"]


def exported(step, batch, folder):
    """A function that takes one step in C and returns the loss, and the seconds to build it."""
    source, built = folder / "model.c", folder / "model.so"
    pg.export(step, tuple(batch), source, threads=thread_count(), data_file=True)
    start = time.perf_counter()
    command = [*shlex.split(os.environ.get("CC", "cc")), *FLAGS, "-shared", "-fPIC", "-pthread"]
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


def training_step(name, odd, contender):
    step, batch = Library("numpy", compiled=True).training_step(WORKLOADS[name](odd))
    if contender == "jit":
        return lambda: step(*batch).item(), {}
    with tempfile.TemporaryDirectory() as folder:
        in_c, seconds = exported(step, batch, Path(folder))
    return in_c, {"building": seconds}


def export_c(options):
    """Milliseconds for a training step under jit, and exported as C with `-O2 -march=native`.
    Building is the C compiler's seconds, and uses no cache."""
    agree = functools.partial(np.allclose, rtol=1e-4, atol=0)
    for name in options.workloads:
        make = functools.partial(training_step, name, options.odd)
        yield name, race(make, ["jit", "C"], options, agree, calls=3)
