"""The suite can fail: each of these backends has one fault, and the named check finds it."""

import itertools
import json
import shlex
import subprocess
import sys

import numpy as np
import pytest

import plugrad as pg
from plugrad.backends.array_api import ArrayAPIBackend
from plugrad.backends.conformance import check
from plugrad.cli import main
from plugrad.extend import BackendOffer, Graph, KernelOffer, as_slices

FEATURES = ["aliasing", "sizes", "rounding"]


class Sound(ArrayAPIBackend):
    def __init__(self, name):
        super().__init__(name, np)


@pytest.fixture
def offer(plug_in):
    """Register a backend that differs from `Sound` in the given kernels and methods."""

    def register(kernels=(), **methods):
        backend = type("Altered", (Sound,), methods)("altered")
        backend.kernels.update(kernels)
        plug_in(plugrad_backends=lambda: [BackendOffer("altered", lambda: backend)])
        return backend

    return register


def negate_in_place(x):
    return np.negative(x, out=x) if isinstance(x, np.ndarray) and x.flags.writeable else -x


def assigned(x, index, updates):
    result = x.copy()
    result[index] = updates
    return result


def lossy_scatter_add(indices, updates, size):
    return assigned(np.zeros((size, *updates.shape[1:]), updates.dtype), indices, updates)


def tf32(x):
    return (x.view(np.int32) & -(2**13)).view(np.float32) if x.dtype == np.float32 else x


def sum_of_whole_vectors(x, axes, keepdims):
    if x.ndim == 2 and x.shape[1] > 8 and axes == (1,):
        x = x[:, : x.shape[1] // 8 * 8]
    return np.sum(x, axes, x.dtype, keepdims=keepdims)


def reusing_outputs(self, graph):
    run, buffers = Sound.compile(self, graph), []

    def call(*arrays):
        results = run(*arrays)
        buffers[:] = buffers or [np.array(result) for result in results]
        for buffer, result in zip(buffers, results, strict=True):
            buffer[...] = result
        return list(buffers)

    return call


def caching_results(self, graph):
    run, results = Sound.compile(self, graph), []
    return lambda *arrays: results or results.extend(run(*arrays)) or results


def swapping_operands(self, graph):
    swapped = [
        e._replace(inputs=e.inputs[::-1]) if e.op.name == "subtract" else e for e in graph.equations
    ]
    return Sound.compile(self, Graph(graph.inputs, swapped, graph.outputs))


def refusing_large_graphs(self, graph):
    assert len(graph.inputs) < 8
    return Sound.compile(self, graph)


def overwriting_views(self, plan, array, *operands):
    *indices, update = operands
    array[tuple(indices) or as_slices(plan.params["window"])] = update
    return True


def overwriting_shared_arrays(self, array, cut, update):
    cut(array)[...] = update
    return True


def compiling_one_size(self, graph):
    """Its cache goes by the ops alone."""
    key = tuple(e.op.name for e in graph.equations)
    return vars(self).setdefault("programs", {}).setdefault(key, Sound.compile(self, graph))


def padding_empty_sums(x, axes, keepdims):
    return np.sum(x, axes, x.dtype, keepdims=keepdims, initial=int(x.size == 0))


def truncating(x, precision):
    return (x.view(np.int32) & -(2**16)).view(np.float32)


def updating_forwards(x, update, window):
    forwards = [(min(a, a + (n - 1) * step), n, abs(step)) for a, n, step in window]
    return assigned(x, as_slices(forwards), update)


def unsigned_dequantize(integers, scales, dtype):
    if integers.dtype == np.uint8:
        integers = np.stack([integers % 16, integers // 16], -1).reshape(len(integers), -1)
    return (integers * np.repeat(scales.astype(dtype), 32, -1)).astype(dtype)


def narrowing(wide, narrow):
    def from_numpy(self, array, device):
        return array.astype(narrow).astype(wide) if array.dtype == wide else array

    return {"from_numpy": from_numpy}


def kernel(op, function, found_by=None):
    return found_by or op, {"kernels": {op: function}}


def failing_when_large(function):
    return lambda x, *rest, **params: function(x, *rest, **params) * (x.size < 50_000)


FAULTS = {
    "a large product": kernel("matmul", failing_when_large(np.matmul)),
    "a large elementwise op": kernel("tan", failing_when_large(np.tan)),
    "a large gather": kernel("gather", failing_when_large(lambda x, i: x[i])),
    "a standing nextafter": kernel("nextafter", lambda x, y: x + 0 * np.sign(y)),
    "an adopted array's shape": ("own_arrays", {"adopt": lambda _, x: (x, (), x.dtype, "cpu")}),
    "wrapped indices": kernel("wrap_indices", lambda i, size, message: i % size, "index_range"),
    "clamped indices": kernel("wrap_indices", lambda i, size, message: i.clip(0, size - 1)),
    "narrowed float64": ("full_precision", narrowing(np.float64, np.float32)),
    "narrowed int64": ("full_precision", narrowing(np.int64, np.int32)),
    "float32 inside": kernel("exp", lambda x: np.exp(x.astype(np.complex64)).astype(x.dtype)),
    "TF32": kernel("matmul", lambda x, y: tf32(x) @ tf32(y), "full_precision"),
    "a mutated input": kernel("negative", negate_in_place),
    "lost duplicate updates": kernel("scatter_add", lossy_scatter_add),
    "the first write wins": kernel("scatter", lambda x, i, new: assigned(x, i[::-1], new[::-1])),
    "a wrong stride": kernel("sin", lambda x: np.sin(np.ravel(x, "K")).reshape(x.shape)),
    "an ignored step": kernel("slice", lambda x, window: x[tuple(slice(n) for _, n, _ in window)]),
    "the inverse permutation": kernel("transpose", lambda x, axes: x.transpose(np.argsort(axes))),
    "a widened sum": kernel("sum", lambda x, axes, keepdims: x.sum(axes, keepdims=keepdims)),
    "a dropped remainder": kernel("sum", sum_of_whole_vectors),
    "maximum ignores NaN": kernel("maximum", np.fmax),
    "the last tie": kernel(
        "argmax",
        lambda x, axes, keepdims: (
            x.shape[axes[0]] - 1 - np.flip(x, axes).argmax(axes[0], keepdims=keepdims)
        ),
    ),
    "a lost signed zero": kernel("negative", lambda x: 0 - x),
    "halves round up": kernel("round", lambda x: np.floor(x + 0.5)),
    "C's remainder": kernel("remainder", np.fmod),
    "naive expm1": kernel("expm1", lambda x: np.exp(x) - 1),
    "overflowing softmax": kernel(
        "softmax", lambda x, axes: np.exp(x) / np.exp(x).sum(axes, keepdims=True)
    ),
    "where by arithmetic": kernel("where", lambda c, x, y: c * x + ~c * y, "masked_gradients"),
    "0-d becomes 1-d": kernel("cos", lambda x: np.cos(np.atleast_1d(x))),
    "refuses empty arrays": kernel("tanh", lambda x: np.tanh(x) if x.size else x.max()),
    "shifts wrap": kernel("bitwise_left_shift", lambda x, y: x << y % (8 * x.itemsize)),
    "its own random bits": kernel("random_bits", lambda k, n: (k + n) * 48271, "random_stream"),
    "seen only in a gradient": kernel("cos", lambda x: -np.cos(x), "sin"),
    "a misspelt kernel": kernel("soft_max", np.exp, "kernel_names"),
    "jit reuses its outputs": ("fresh_results", {"compile": reusing_outputs}),
    "jit returns stale results": ("train_dense", {"compile": caching_results}),
    "jit swaps operands": ("random_programs", {"compile": swapping_operands}),
    "jit fails on large graphs": ("exp", {"compile": refusing_large_graphs}),
    "writes through views": ("no_aliasing", {"overwrite": overwriting_views}),
    "a write ignores a negative step": kernel(
        "update_slice", updating_forwards, "writes_through_views"
    ),
    "a write to a view reaches its copies": (
        "writes_through_views",
        {"overwrite_view": overwriting_shared_arrays},
    ),
    "a reshape in memory's order": kernel(
        "reshape", lambda x, shape: np.ravel(x, "K").reshape(shape), "views_follow_their_base"
    ),
    "a write is lost": kernel(
        "update_slice", lambda x, update, window: x, "gradients_through_views"
    ),
    "jit keeps the first size": ("free_sizes", {"compile": compiling_one_size}),
    "an empty sum is not 0": kernel("sum", padding_empty_sums, "free_sizes_in_gradients"),
    "few operands": kernel(
        "concat", lambda *parts, axis: np.concatenate(parts[:8], axis), "free_sizes_in_loops"
    ),
    "autocast does not round": kernel("round_to", lambda x, precision: x, "autocast"),
    "autocast truncates": kernel("round_to", truncating, "autocast_layers"),
    "unsigned nibbles": kernel("dequantize", unsigned_dequantize, "quantized_weights"),
    "quantizing rounds up": kernel("round", lambda x: np.ceil(x) + 1, "quantized_weights"),
}


def test_the_backend_that_they_alter_is_sound(offer):
    offer()
    report = check("altered", only={name for name, _ in FAULTS.values()})
    assert not report.failures, report


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize("fault", FAULTS)
def test_fault_is_caught(fault, offer):
    name, changes = FAULTS[fault]
    offer(**changes)
    assert [result.name for result in check("altered", only=[name]).failures] == [name]


def test_a_trace_for_each_size_is_caught(offer, monkeypatch):
    offer()
    arange = pg.arange
    monkeypatch.setattr(pg, "arange", lambda stop, **options: arange(int(stop), **options))
    (failure,) = check("altered", only=["free_sizes"]).failures
    assert "traced again" in failure.detail and "(4, 6, 1, 70)" in failure.detail


def test_a_failure_shows_the_smallest_input_and_a_command_that_repeats_it(offer, capsys):
    offer({"round": lambda x: np.where(x == -2.5, x - 0.5, np.rint(x))})
    assert main(["check", "altered", "--only", "round", "floor"]) == 1
    lines = capsys.readouterr().out.splitlines()[1:]
    fields = dict(map(str.strip, line.split(":", 1)) for line in itertools.takewhile(bool, lines))
    shown = [fields[name] for name in ("input", "got", "expected")]
    assert shown == ["float64[1] [-2.5]", "float64[1] [-3.]", "float64[1] [-2.]"]
    assert main(shlex.split(fields["repeat"])[1:]) == 1


def test_a_declared_gap_is_shown_and_refused(offer):
    backend = offer()
    del backend.dtypes[pg.float64], backend.dtypes[pg.complex128]
    report = check(
        "altered", only=["reduction", "softmax", "behaviour", *FEATURES, "every_step", "training"]
    )
    assert not report.failures, report
    assert "float64" in report.table()
    assert pg.get_default_dtype() == pg.float64
    with pytest.raises(pg.BackendError, match=r"altered backend has no float64.*set_default_dtype"):
        pg.tensor([1.0], backend="altered")


def test_complex_cases_are_narrowed_where_complex128_is_missing(offer):
    backend = offer({"tan": lambda x: np.tan(x).conj()})
    del backend.dtypes[pg.complex128]
    (failure,) = check("altered", only=["tan", "complex", "astype"]).failures
    assert "complex64[1]" in failure.detail and "complex128" in failure.gaps


def test_a_device_without_float64_passes_where_numpy_would_round_differently(offer):
    offer(missing_dtypes_on=lambda self, device: {*self.missing_dtypes, pg.float64, pg.complex128})
    report = check("altered", only=["nextafter", "direction", "astype", "dtypes_round_trip"])
    assert {result.status for result in report.results} <= {"native", "decomposed", "passed"}


def broken_exp(x):
    raise NotImplementedError("no exp today")


def test_a_failure_names_the_kernel_of_another_op_and_shows_a_traceback(offer):
    offer({"exp": broken_exp, "cos": lambda x: -np.cos(x)})
    report = check("altered", only=["sin", "softmax", "train_dense"])
    details = {result.name: result.detail for result in report.failures}
    assert "kernel:   cos(float64[2,3])" in details["sin"] and "traceback:" not in details["sin"]
    assert f"which is {__name__}.broken_exp: it raised NotImplementedError" in details["softmax"]
    for name in ("softmax", "train_dense"):
        assert details[name].endswith('raise NotImplementedError("no exp today")')


def test_a_failure_under_jit_alone_names_the_compiler(offer):
    offer(compile=swapping_operands)
    (failure,) = check("altered", only=["subtract"]).failures
    assert "compiler:" in failure.detail and "kernel:" not in failure.detail


def test_an_offer_that_never_ran_is_reported(offer, plug_in):
    backend = offer()
    offers = [
        KernelOffer("exp", broken_exp, 1, lambda plan: plan.inputs[0].shape == (12345,)),
        KernelOffer("log", np.log, 1, lambda plan: plan.inputs[0].size > 10_000),
        KernelOffer("sin", np.sin, 1),
    ]
    plug_in(plugrad_kernels=lambda backend: offers if backend == "altered" else [])
    report = check("altered", only=["exp", "log"])
    assert [r.name for r in report.results if r.status == "skipped"] == ["exp"]
    assert "broken_exp never ran" in str(report)
    assert backend.overridden["log"] == [offers[1]]


DYING = """
import os, signal, sys
import numpy as np
import plugrad as pg
from plugrad.backends.array_api import ArrayAPIBackend
from plugrad.cli import main

def die(x, axes):
    os.kill(os.getpid(), getattr(signal, sys.argv[1]))

class Plugin:
    PLUGRAD_CONTRACT = 1

    @pg.extend.hookimpl
    def plugrad_backends(self):
        backend = ArrayAPIBackend("dying", np)
        backend.kernels |= {"floor": np.ceil, "log_softmax": die}
        return [pg.extend.BackendOffer("dying", lambda: backend)]

signal.signal(signal.SIGINT, signal.default_int_handler)
pg.register_plugin(Plugin())
sys.exit(main(["check", "dying", "--only", "floor", "log_softmax", "--json", "out.json"]))
"""


@pytest.mark.extended
@pytest.mark.parametrize(
    ("signal", "words"),
    [("SIGKILL", ""), ("SIGSEGV", "in die"), ("SIGINT", "stopped at softmax/log_softmax")],
)
def test_a_run_that_is_killed_has_reported_what_it_found(signal, words, tmp_path):
    command = [sys.executable, "-c", DYING, signal]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert run.returncode != 0 and words in run.stdout + run.stderr
    assert "FAILED arithmetic/floor" in run.stdout and "softmax: log_softmax" in run.stderr
    report = json.loads((tmp_path / "out.json").read_text())
    assert (report["passed"], report["running"]) == (False, "softmax/log_softmax")
    assert [result["status"] for result in report["results"]] == ["failed"]
