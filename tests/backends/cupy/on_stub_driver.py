"""The backend on the real CuPy, with no values. `test_without_gpu.py` runs these."""

import contextlib
import types

import cupy
import numpy as np
import pytest
from stub_driver import Driver

import plugrad as pg
import plugrad.nn.functional as F
from benchmarks import libraries
from benchmarks.workloads import WORKLOADS
from plugrad.backends.conformance.ops import probes_of
from plugrad.backends.conformance.table import rows_of, sample_families
from plugrad.backends.cupy.backend import CupyBackend
from plugrad.extend import DTYPES, Elementwise, get_op

# cuFFT and cuSOLVER have no stub.
FAMILIES = [name for name in sample_families() if name not in ("fft", "linalg", "plugins")]


@pytest.fixture(autouse=True)
def on_cupy():
    with pg.use_backend("cupy"):
        yield


@pytest.fixture
def uncompiled(monkeypatch):
    """NVRTC takes minutes over the thousands of kernels that every op in every dtype needs."""

    def empty_module(*arguments, **options):
        module = cupy.cuda.Module()
        module._set_mapping({})
        return module

    monkeypatch.setattr(cupy.cuda.compiler, "_compile_module_with_cache", empty_module)
    yield
    cupy.clear_memo()


@pytest.fixture(autouse=True)
def every_kernel_keeps_its_word(monkeypatch):
    """Each result has the shape and dtype that its op declares, even inside a decomposition."""
    kernel_for = CupyBackend.kernel_for

    def checked_kernel_for(backend, plan):
        if (kernel := kernel_for(backend, plan)) is None:
            return None

        def run(*arrays):
            results = kernel(*arrays)
            got = [(x.shape, x.dtype) for x in (results if plan.op.multiple else [results])]
            declared = [(spec.shape, spec.dtype) for spec in plan.outputs]
            assert got == declared, f"{plan.op.name} of {list(plan.inputs)}"
            return results

        return run

    monkeypatch.setattr(CupyBackend, "kernel_for", checked_kernel_for)


@contextlib.contextmanager
def counting():
    """Afterwards it holds how often the driver was asked for each thing."""
    calls, before = Driver.calls.copy(), Driver.calls.copy()
    yield calls
    calls.clear()
    calls.update(Driver.calls - before)


def peak_bytes(function):
    class Tally(cupy.cuda.MemoryHook):
        peak = 0

        def malloc_postprocess(self, **details):
            self.peak = max(self.peak, pool.used_bytes() - before)

    pool = cupy.get_default_memory_pool()
    before = pool.used_bytes()
    with Tally() as tally:
        function()
    return tally.peak


def large(*shape):
    return pg.broadcast_to(pg.ones((), pg.float32), shape) + 0


def run_samples(family, wanted=lambda probe: True):
    for row in rows_of(family):
        for probe in filter(wanted, probes_of(row, missing=())):
            probe.function(*map(pg.tensor, probe.operands))


def run_elementwise_ops(dtype):
    x = pg.tensor(np.ones(3, dtype))
    cases = {row.op: (*row.cases, *row.edges)[0] for name in FAMILIES for row in rows_of(name)}
    for op in map(get_op, sorted(cases.keys() & CupyBackend.kernels.keys())):
        if not isinstance(op, Elementwise):
            continue
        case = cases[op.name]
        operands = [x == x, x, x] if op.name == "where" else [x] * len(case.operands)
        try:
            op.plan([each._spec for each in operands], tuple(case.params.items()))
        except TypeError as refusal:
            assert dtype.name in str(refusal)
            continue
        op(*operands, **case.params)
    for target in DTYPES:
        if dtype.kind != "c" or target.kind == "c":
            x.astype(target)


@pytest.mark.parametrize("family", FAMILIES)
def test_samples_get_the_declared_dtypes(uncompiled, family):
    run_samples(family)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_elementwise_ops_have_a_loop_for_every_dtype(uncompiled, dtype):
    run_elementwise_ops(dtype)


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_samples_compile(family):
    run_samples(family, lambda probe: probe.kind in ("edge values", "float16", "bfloat16"))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_elementwise_ops_compile(dtype):
    run_elementwise_ops(dtype)


def test_our_own_eager_kernels_compile():
    x, n = pg.tensor(np.ones(3, pg.bfloat16)), pg.tensor([1, 2, 3])
    with counting() as calls:
        pg.where(pg.tensor(True), x // x, x), n << n
    assert calls["moduleLoadData"] >= 3


@pytest.mark.parametrize("workload", ["gpt", "lstm"])
def test_a_step_is_one_graph_launch(monkeypatch, workload):
    monkeypatch.setenv("PLUGRAD_CUDA_GRAPHS", "0")  # for the contender to change, until the end
    step, batch = libraries.load("cupy-graphs").training_step(WORKLOADS[workload](False))
    step(*batch)
    step(*batch)
    with counting() as calls:
        step(*batch)
    assert (calls["graphLaunch"], calls["launched"], calls["captured"]) == (1, 0, 0)
    assert calls["read back"] == 1


def test_a_replay_allocates_only_its_results(uncompiled, monkeypatch):
    monkeypatch.setenv("PLUGRAD_CUDA_GRAPHS", "1")
    step, x = pg.jit(lambda x: pg.tanh(x @ x) @ pg.sin(x.mT @ x)), large(512, 512)
    step(x)
    assert peak_bytes(lambda: step(x)) == x.nbytes


def test_checks_are_read_back_once_without_graphs_too(uncompiled, monkeypatch):
    monkeypatch.delenv("PLUGRAD_CUDA_GRAPHS", raising=False)
    step = pg.jit(lambda x, i: x[i] + x[i + 1] + x[i * 2])
    x, i = pg.ones(4), pg.tensor([1])
    step(x, i)
    with counting() as calls:
        step(x, i)
    assert (calls["read back"], calls["graphLaunch"]) == (1, 0)


@pytest.mark.parametrize("groups", [1, 2])
def test_a_convolution_needs_no_weights_for_each_example(uncompiled, maybe_jit, groups):
    """The last layer of a ResNet, at batch 256."""
    x, w = large(256, 512, 7, 7), large(512, 512 // groups, 3, 3)
    gradients = pg.grad(lambda x, w: (F.conv2d(x, w, padding=1, groups=groups) ** 2).sum(), (0, 1))
    patches = 9 * x.nbytes
    peak = peak_bytes(lambda: maybe_jit(gradients)(x, w))
    assert peak < 3 * patches < 256 * w.nbytes


def test_a_repeated_matrix_is_not_copied(uncompiled, maybe_jit):
    w, x = large(512, 512), large(256, 512, 2)
    product = maybe_jit(lambda w, x: pg.broadcast_to(w, (256, 512, 512)) @ x)
    assert peak_bytes(lambda: product(w, x)) < 2 * x.nbytes


def test_a_cupy_array_does_not_pass_through_the_host(uncompiled):
    with counting() as calls:
        x = pg.asarray(cupy.ones((2, 3), np.float32).T)
    assert (x.shape, x.dtype, calls["read back"]) == ((3, 2), pg.float32, 0)


def test_dlpack_exports_from_the_tensors_own_gpu(uncompiled):
    x = pg.ones(3, device="gpu:1")
    capsule = x.__dlpack__()  # here, because `cupy.from_dlpack` would change the current GPU
    assert cupy.cuda.Device().id == 0
    exporter = types.SimpleNamespace(
        __dlpack__=lambda **options: capsule, __dlpack_device__=x.__dlpack_device__
    )
    assert cupy.from_dlpack(exporter).device.id == 1


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_a_long_sum_widens_its_totals_and_not_its_operand(dtype):
    x = large(2**14, 32).astype(dtype)
    assert peak_bytes(lambda: x.sum(0)) < x.size
