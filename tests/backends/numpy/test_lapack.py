"""What the compiled routines assume of LAPACK: its threads, and the width of its integers."""

import os
import subprocess
import threading
from unittest import mock

import numpy as np
import pytest
import scipy.linalg
import threadpoolctl

import plugrad as pg
from plugrad.backends.numpy.compiler import libraries, scipy_functions, toolchain


def blas_threads():
    return {x["num_threads"] for x in threadpoolctl.threadpool_info() if x["user_api"] == "blas"}


@pytest.fixture
def two_blas_threads():
    before = threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers
    counts = [library.num_threads for library in before]
    for library in before:
        library.set_num_threads(2)
    yield
    assert blas_threads() == {2}
    for library, count in zip(before, counts, strict=True):
        library.set_num_threads(count)


@pytest.fixture
def threads_in_calls(two_blas_threads, monkeypatch):
    """How many threads BLAS has in each native call from here on."""
    libraries.build([])
    runtime, seen = libraries.runtime(), []

    def pg_call(*arguments):
        seen.append(blas_threads())
        return runtime.pg_call(*arguments)

    monkeypatch.setattr(libraries, "runtime", lambda: mock.Mock(wraps=runtime, pg_call=pg_call))
    return seen


@pytest.mark.parametrize(
    ("count", "n", "threads", "expected"),
    [(16, 160, 2, 1), (16, 160, 1, 2), (1, 400, 2, 2), (2, 400, 4, 2), (4, 400, 4, 1)],
)
def test_either_our_threads_or_those_of_blas_share_the_work(
    threads_in_calls, monkeypatch, count, n, threads, expected
):
    monkeypatch.setenv("PLUGRAD_NUM_THREADS", str(threads))
    a, b = np.split(np.random.default_rng(0).normal(size=(count, n, n + 2)), [n], axis=2)
    x = pg.jit(pg.linalg.solve)(a, b)
    np.testing.assert_allclose(x.numpy(), np.linalg.solve(a, b), rtol=1e-7, atol=1e-9)
    assert threads_in_calls == [{expected}]


def test_blas_gets_its_threads_back_after_calls_that_overlap(two_blas_threads):
    has_entered, may_leave = threading.Event(), threading.Event()
    wait = scipy_functions.without_blas_threads(lambda: (has_entered.set(), may_leave.wait()))

    def outlast_the_other():
        may_leave.set()
        other.join()
        raise InterruptedError

    (other := threading.Thread(target=wait)).start()
    has_entered.wait()
    with pytest.raises(InterruptedError):
        scipy_functions.without_blas_threads(outlast_the_other)()
    assert blas_threads() == {2}


@pytest.mark.parametrize("wide", [b"int64_t *", b"long *", b"__pyx_t_5scipy_blas_int *"])
def test_a_lapack_with_wider_integers_is_left_to_numpy(monkeypatch, wide):
    signature = scipy_functions._signature
    monkeypatch.setattr(
        scipy_functions, "_signature", lambda name: signature(name).replace(b"int *", wide)
    )
    monkeypatch.setattr(scipy_functions, "address", mock.Mock(side_effect=AssertionError))
    a = np.random.default_rng(0).normal(size=(21, 21))
    x = pg.jit(pg.linalg.inv)(a)
    np.testing.assert_allclose(x.numpy(), scipy.linalg.inv(a), atol=1e-10)


def generated_for(function):
    """The C for a function of one number, which is too large to run."""
    with (
        mock.patch.dict(os.environ, PLUGRAD_VERIFY="0"),  # the verifier maps the whole arena
        mock.patch.object(libraries, "build", side_effect=InterruptedError) as build,
        pytest.raises(InterruptedError),
    ):
        pg.jit(function)(pg.ones(()))
    return libraries.source_of(libraries.generated(build.call_args.args[0]))


@pytest.mark.parametrize(("n", "is_compiled"), [(32_000, True), (33_000, False)])
def test_a_workspace_that_lapack_cannot_count_is_left_to_numpy(n, is_compiled):
    source = generated_for(lambda x: pg.linalg.eigh(pg.broadcast_to(x + 1, (n, n))))
    assert ("syevd" in source) == is_compiled


def test_offsets_have_64_bits():
    def solve(x):
        square = pg.broadcast_to(x, (2**16, 2**16))
        return pg.linalg.solve_triangular(square, square), pg.linalg.solve(square, square)

    source = generated_for(solve)
    assert "trsm" in source and "getrs" in source
    command = [*toolchain.compiler(), "-Werror=overflow", "-fsyntax-only", "-xc", "-"]
    subprocess.run(command, input=libraries.prelude() + source, text=True, check=True)
