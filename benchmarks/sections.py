"""The experiments. Each yields (row, {column: a number, or why there is none}) as it goes.

One that fills several tables names each row as (table, row).
"""

import contextlib
import functools
import itertools
import math
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np

from benchmarks import (
    elementwise,
    export_c,
    export_onnx,
    ode,
    scaling as jobs,
    scientific as science,
    small_ops as statements,
    sparse_jacobians,
    torch_backend,
    whole_jobs,
)
from benchmarks.contest import DISAGREES, Section, all_at_once, ask_each, fresh_worker, take_turns
from benchmarks.libraries import supports
from benchmarks.pretrained import section as pretrained
from benchmarks.pretrained.workers import lasting_cache
from benchmarks.ranks import ranks
from benchmarks.worker import NoResult, Science
from benchmarks.workloads import WORKLOADS, loss_tolerance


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


def _first_losses(workers, workload, odd, name):
    workers[name].ask("build", workload, odd, {})
    return workers[name].ask("losses", 4)


def steps(options):
    """Milliseconds per training step: the best median of several alternating rounds.
    torch.compile does not run chain, which it takes minutes to compile."""
    with contextlib.ExitStack() as stack:
        everyone = {
            name: stack.enter_context(fresh_worker(name, options, lasting_cache(name)))
            for name in options.contenders
        }
        for workload in options.workloads:
            workers = {name: w for name, w in everyone.items() if supports(name, workload)}
            row = {}
            prepare = functools.partial(_first_losses, workers, workload, options.odd)
            losses = all_at_once(workers, row, prepare)
            for name in disagreeing(losses, loss_tolerance(workload)):
                print(f"{workload}: {name} disagrees: {losses}", file=sys.stderr)
                row[name] = DISAGREES
                del workers[name]
            take_turns(workers, row, options.rounds, options.seconds)
            yield workload, row


def _first_step(contender, workload, options, cache=None):
    with fresh_worker(contender, options, cache) as worker:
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
            with fresh_worker(name, options) as worker:
                try:
                    worker.ask("build", "gpt", options.odd, {"batch": 160})
                    worker.ask("losses", 3)
                    result = worker.ask("peak_bytes") / 1e6
                except NoResult as reason:
                    result = str(reason)
            yield "gpt, batch 160", {name: result}


def imports(options):
    """Milliseconds for a whole Python process, with full caches: the best of thirty."""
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
    """Milliseconds on numpy at one size and at ten times that. Linear cost is a ratio of 10. The
    cache of kernels is empty before a run at a tenth of the size, which is not counted."""
    with fresh_worker("numpy-eager", options) as worker:
        for job, size in jobs.JOBS.items():
            row = {}
            try:
                worker.ask("call", job, size // 10)  # pay for whatever happens only once
                for column, factor in (("1x", 1), ("10x", 10)):
                    row[column] = 1e3 * worker.ask("call", job, size * factor)
            except NoResult as reason:
                row["10x"] = str(reason)
            yield f"{job.__name__}({size})", row


def same_results(ours, theirs):
    """Whether each array agrees with its counterpart to nine digits of the largest element."""
    return len(ours) == len(theirs) and all(
        x.shape == y.shape and np.abs(x - y).max() <= 1e-9 * np.abs(y).max()
        for x, y in zip(ours, theirs, strict=True)
    )


def _race(program, options):
    """For each contender and form, seconds for the first call and milliseconds for a later one."""
    later = {}
    with contextlib.ExitStack() as stack:
        workers = {
            (contender, form): stack.enter_context(fresh_worker(contender, options, kind=Science))
            for contender, form in science.entries(program)
            if contender in science.FLOORS or contender in options.contenders
        }
        all_at_once(
            workers, later, lambda x: workers[x].ask("build", program, x[1], options.odd, {})
        )
        first = ask_each(workers, later, "one_step")
        results = ask_each(workers, later, "results")
        for one, other in itertools.combinations(results, 2):
            if not same_results(results[one], results[other]):
                print(f"{program}: {one} and {other} disagree", file=sys.stderr)
                later[one] = later[other] = DISAGREES
        agreeing = {entry: worker for entry, worker in workers.items() if entry not in later}
        take_turns(agreeing, later, options.rounds, options.seconds)
    return first, later


def scientific(options):
    """Milliseconds for a float64 program's value and gradient, and seconds for its first call with
    an empty cache. jax.jit's figures are those of its fastest form."""
    for program in options.workloads:
        first, later = _race(program, options)
        row, firsts = {}, {}
        for contender in dict.fromkeys(contender for contender, _ in later):
            times = {form: x for (owner, form), x in later.items() if owner == contender}
            failures = [x for x in times.values() if isinstance(x, str)]
            if failures:
                row[contender] = DISAGREES if DISAGREES in failures else failures[0]
                continue
            best = min(times, key=times.get)
            row[contender] = times[best]
            if contender not in science.FLOORS:
                firsts[f"{contender} first"] = first[contender, best]
            if contender == "jax.jit":
                firsts["jax.jit forms"] = ", ".join(f"{f} {x:.3g}" for f, x in times.items())
        yield program, row | firsts


def growth(options):
    """Milliseconds for a first call and a later one, at one size and at ten times that. Each has an
    empty cache but for the runtime and the matrix product, whose fixed cost would hide growth."""
    for program, dimension, size in (
        ("rk4", "steps", 500),
        ("kalman", "steps", 500),
        ("deep_network", "depth", 10),
    ):
        first, later, workers = {}, {}, {}
        with contextlib.ExitStack() as stack:
            for column, factor in (("1x", 1), ("10x", 10)):
                worker = stack.enter_context(fresh_worker("numpy-jit", options, kind=Science))
                try:
                    worker.ask("call", jobs.build_shared_code)
                    worker.ask("build", program, "plain", options.odd, {dimension: size * factor})
                    first[column] = 1e3 * worker.ask("one_step")
                    workers[column] = worker
                except NoResult as reason:
                    first[column] = later[column] = str(reason)
            take_turns(workers, later, options.rounds, options.seconds)
        yield f"{program}, {dimension} {size}: first call", first
        yield f"{program}, {dimension} {size}: later calls", later


def ops(options):
    """Milliseconds for one function of a million values on numpy: the best of alternating calls."""
    with fresh_worker("numpy-jit", options) as worker:
        for name in options.workloads:
            row, size = {}, 999_983 if options.odd else 1_000_000
            for dtype in ("float32", "float64"):
                columns = f"{dtype} jit", f"{dtype} eager"
                try:
                    times = worker.ask("call", elementwise.jit_and_eager, name, dtype, size)
                    row |= {column: 1e3 * x for column, x in zip(columns, times, strict=True)}
                except NoResult as reason:
                    row |= dict.fromkeys(columns, str(reason))
            yield name, row


def small_ops(options):
    """Microseconds for one eager op on 8 x 8 float32 values: the best of alternating rounds."""
    if "torch" not in options.contenders:
        return
    with fresh_worker("numpy-eager", options) as worker:
        for statement in statements.STATEMENTS:
            try:
                row = worker.ask("call", statements.race, statement, options.rounds)
            except NoResult as reason:
                row = {"plugrad": str(reason)}
            yield statement, row


SECTIONS = {
    "jobs": Section(whole_jobs.jobs, whole_jobs.JOBS),
    "steps": Section(steps, WORKLOADS),
    "scientific": Section(scientific, science.PROGRAMS),
    **pretrained.SECTIONS,
    "ranks": Section(ranks),
    "ode": Section(ode.ode, ode.PROBLEMS),
    "sparse": Section(sparse_jacobians.sparse, sparse_jacobians.PROBLEMS),
    "small_ops": Section(small_ops),
    "export_c": Section(export_c.export_c, WORKLOADS),
    "export_onnx": Section(export_onnx.export_onnx, export_onnx.MODELS),
    "torch_backend": Section(torch_backend.torch_backend, torch_backend.WORKLOADS),
    "first_call": Section(first_call, WORKLOADS),
    "memory": Section(memory),
    "imports": Section(imports),
    "scaling": Section(scaling),
    "growth": Section(growth),
    "ops": Section(ops, elementwise.FUNCTIONS),
}
# What the manual shows. The headline's sections come first, since a budget may cut a run short.
DEFAULT = [
    *("jobs", "steps", "scientific", "pretrained", "mobile"),
    *("ranks", "ode", "sparse", "small_ops", "quantized", "autocast", "export_c", "export_onnx"),
]
