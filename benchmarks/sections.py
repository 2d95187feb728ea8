"""The experiments. Each yields (row, {column: a number, or why there is none}) as it goes."""

import contextlib
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import scaling as jobs
from benchmarks.libraries import supports
from benchmarks.worker import NoResult, Worker
from benchmarks.workloads import loss_tolerance

DISAGREES = "loss disagrees"


@contextlib.contextmanager
def _worker(contender, options, cache=None):
    """A new process, with an empty compilation cache unless it is given one."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as empty:
        worker = Worker(contender, cache or empty, options.time_limit)
        with contextlib.closing(worker):
            yield worker


def _ask_each(workers, row, method, *arguments):
    """Everyone's answers. One who has none drops out of `workers`, with the reason in `row`."""
    answers = {}
    for name, worker in list(workers.items()):
        time.sleep(0.05)  # the previous library's threads spin for a moment
        try:
            answers[name] = worker.ask(method, *arguments)
        except NoResult as reason:
            row[name] = str(reason)
            del workers[name]
    return answers


def disagreeing(losses, tolerance):
    """The contenders whose losses stray from everyone's median, at any step."""
    medians = [statistics.median(step) for step in zip(*losses.values(), strict=True)]
    return [
        name
        for name, own in losses.items()
        if not all(
            math.isclose(loss, median, rel_tol=tolerance, abs_tol=1e-5)
            for loss, median in zip(own, medians, strict=True)
        )
    ]


def steps(options):
    """Milliseconds per training step: the best median of several alternating rounds."""
    with contextlib.ExitStack() as stack:
        everyone = {
            name: stack.enter_context(_worker(name, options)) for name in options.contenders
        }
        for workload in options.workloads:
            workers = {name: w for name, w in everyone.items() if supports(name, workload)}
            row = {}
            _ask_each(workers, row, "build", workload, options.odd, {})
            losses = _ask_each(workers, row, "losses", 4)
            for name in disagreeing(losses, loss_tolerance(workload)):
                print(f"{workload}: {name} disagrees: {losses}", file=sys.stderr)
                row[name] = DISAGREES
                del workers[name]
            for _ in range(options.rounds):
                for name, time_ in _ask_each(workers, row, "median_step", options.seconds).items():
                    row[name] = min(row.get(name, math.inf), 1e3 * time_)
            yield workload, row


def _first_step(contender, workload, options, cache=None):
    with _worker(contender, options, cache) as worker:
        try:
            worker.ask("build", workload, options.odd, {})
            return worker.ask("one_step")
        except NoResult as reason:
            return str(reason)


def first_call(options):
    """Seconds for the first step in a new process, with an empty cache unless marked warm."""
    for workload in options.workloads:
        row = {}
        if "numpy-jit" in options.contenders:
            with tempfile.TemporaryDirectory() as cache:
                for column in ("numpy-jit", "numpy-jit warm"):
                    row[column] = _first_step("numpy-jit", workload, options, cache)
        for peer in ("jax.jit", "torch.compile"):
            if peer in options.contenders:
                row[peer] = _first_step(peer, workload, options)
        yield workload, row


def memory(options):
    """Peak resident megabytes over three steps, beyond the peak after the imports."""
    for name in ("numpy-jit", "numpy-eager", "torch", "jax.jit"):
        if name in options.contenders:
            with _worker(name, options) as worker:
                try:
                    worker.ask("build", "gpt", options.odd, {"batch": 160})
                    worker.ask("losses", 3)
                    result = worker.ask("peak_bytes") / 1e6
                except NoResult as reason:
                    result = str(reason)
            yield "gpt, batch 160", {name: result}


def imports(options):
    """Milliseconds for a whole Python process: the best of thirty."""
    programs = {
        "plugrad and one gradient": "import plugrad as pg; pg.grad(pg.sin)(1.0)",
        "numpy": "import numpy",
    }
    row = dict.fromkeys(programs, math.inf)
    for _ in range(30):
        for name, program in programs.items():
            start = time.perf_counter()
            subprocess.run([sys.executable, "-c", program], check=True)
            row[name] = min(row[name], 1e3 * (time.perf_counter() - start))
    yield "import", row


def scaling(options):
    """Milliseconds on numpy at one size and at ten times that. Linear cost is a ratio of 10."""
    with _worker("numpy-eager", options) as worker:
        for job, size in jobs.JOBS.items():
            row = {}
            try:
                worker.ask("call", job, size // 10)  # pay for whatever happens only once
                for column, factor in (("1x", 1), ("10x", 10)):
                    row[column] = 1e3 * worker.ask("call", job, size * factor)
            except NoResult as reason:
                row["10x"] = str(reason)
            yield f"{job.__name__}({size})", row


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


SECTIONS = {
    section.__name__: section for section in (steps, first_call, memory, imports, scaling, ranks)
}
