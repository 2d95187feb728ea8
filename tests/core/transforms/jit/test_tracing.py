"""Which arguments and modes make `jit` trace again, and what a trace cannot do."""

import dataclasses

import numpy as np
import pytest

import plugrad as pg


def test_tensors_arrays_and_floats_are_run_time_inputs(backend, counted):
    f = counted(lambda x, y, rate: (x + y) * rate)
    for i in range(3):
        assert f(pg.asarray([float(i)]), np.array([i]), i / 2).tolist() == [i * i]
    assert f.traces == 1


def test_shapes_dtypes_ints_and_strings_are_part_of_the_key(counted):
    f = counted(lambda x, n=1, mode="": x * n * (-1 if mode else 1))
    x = pg.ones(1)
    calls = [(x,), (pg.ones(2),), (pg.ones(1, pg.float32),), (x, 2), (x, True), (x, 2, "minus")]
    for _ in range(2):
        assert [f(*args).sum().item() for args in calls] == [1, 2, 1, 2, 1, -2]
    assert f.traces == len(calls)


def test_an_object_that_cannot_be_hashed_is_keyed_by_identity():
    batch = dataclasses.make_dataclass("Batch", ["x"], frozen=True)
    f = pg.jit(lambda b: pg.asarray(b.x).sum())
    assert [f(batch(np.ones(n))).item() for n in (1, 2)] == [1, 2]


def test_a_static_float_can_be_branched_on_however_it_is_passed():
    f = pg.jit(lambda x, p: x if p > 0.5 else -x, static_argnames="p")
    assert [f(1.0, 0.9).item(), f(1.0, p=0.1).item()] == [1, -1]


def test_a_float_argument_does_not_widen_float32():
    assert pg.jit(lambda x, rate: x * (1 - rate))(pg.ones(1, pg.float32), 0.1).dtype == pg.float32


def test_the_default_backend_and_dtype_are_guarded(backend):
    f = pg.jit(lambda: pg.ones(1))
    with pg.use_backend("numpy"):
        assert f().backend == "numpy"
    assert f().backend == backend
    pg.set_default_dtype(pg.float32)
    try:
        assert f().dtype == pg.float32
    finally:
        pg.set_default_dtype(pg.float64)


def test_grad_mode_and_requires_grad_are_guarded():
    w = pg.tensor(1.0, requires_grad=True)
    f = pg.jit(lambda x: x * w)
    with pg.no_grad():
        assert not f(1.0).requires_grad
    assert f(1.0).requires_grad
    w.requires_grad = False
    assert not f(1.0).requires_grad


def test_many_traces_warn_and_the_cache_is_bounded(counted):
    f = counted(lambda x, n: x * n)
    with pytest.warns(UserWarning, match="traced 10 times"):
        for n in range(70):
            f(1.0, n)
    f(1.0, 69), f(1.0, 0)
    assert f.traces == 71


@pytest.mark.parametrize(
    "function", [lambda x: x if x.sum() > 0 else -x, lambda x: x.tolist(), lambda x: x[x > 0]]
)
def test_reading_a_traced_value_says_what_to_use_instead(function):
    with pytest.raises(pg.TraceError, match=r"pg\.where"):
        pg.jit(function)(pg.ones(2))


def test_a_function_that_changes_the_grad_mode_does_so_at_each_call():
    f = pg.jit(lambda x: pg.set_grad_enabled(False) and x + 1)
    with pytest.warns(UserWarning, match="leaves grad mode"):
        for _ in range(2):
            with pg.enable_grad():
                assert (f(1.0).item(), pg.is_grad_enabled()) == (2, False)


def test_a_returned_record_is_new_at_each_call():
    record = dataclasses.make_dataclass("Record", ["size"])
    f = pg.jit(lambda x: record(len(x)))
    f(pg.ones(2)).size = 7
    assert f(pg.ones(2)).size == 2


def test_the_shortcut_for_a_repeated_call_misses_no_change():
    w, scale = pg.ones(2), 2
    f = pg.jit(lambda x, y: w.add_(1) * 0 + x * scale - y)

    def warm():
        for _ in range(8):
            f(pg.ones(2), pg.zeros(2))
        w.fill_(1)

    leaf, x = pg.ones(2, requires_grad=True), pg.ones(2)
    for call, expected in [
        (lambda: f(pg.ones(2), pg.zeros(2)), [2, 2]),
        (lambda: f(x, x), [1, 1]),
        (lambda: f(w, x), [3, 3]),
        (lambda: f(pg.arange(4.0)[2:], x), [3, 5]),
        (lambda: f(x, y=pg.ones(1)), [1, 1]),
        (lambda: pg.autograd.grad(f(leaf, x).sum(), leaf)[0], [2, 2]),
        (lambda: pg.vmap(lambda row: f(x, x) + row)(pg.ones(1))[0], [2, 2]),
    ]:
        warm()
        assert call().tolist() == expected
    warm()
    scale = 5
    assert f(x, pg.zeros(2)).tolist() == [5, 5]
