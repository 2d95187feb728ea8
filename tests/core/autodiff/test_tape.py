import copy
import gc
import math
import pickle
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose

import plugrad as pg
from plugrad.engine.autodiff.node import Node


def leaf(data, **options):
    return pg.tensor(data, requires_grad=True, **options)


def test_backward_weights_and_accumulates(backend):
    x = leaf([1.0, 2.0])
    y = x * x
    y.backward([1.0, 10.0], retain_graph=True)
    first = x.grad
    assert first.tolist() == [2, 40]
    pg.autograd.backward([y.sum(), x.sum()])
    assert first is x.grad and first.tolist() == [5, 45]


def test_create_graph_gives_every_order(backend):
    x = leaf(0.5)
    y = pg.exp(2 * x)
    for order in range(1, 4):
        (y,) = pg.autograd.grad(y, x, create_graph=True)
        assert_allclose(y.item(), 2**order * math.e)
    assert x.grad is None


def test_autograd_grad_by_an_intermediate_and_by_an_unused_input():
    x, unused = leaf(2.0), leaf(1.0)
    y = x * x
    by_y, by_x, none = pg.autograd.grad(y * y, [y, x, unused], allow_unused=True)
    assert (by_y.item(), by_x.item(), none) == (8, 32, None)


def test_hooks_see_the_total_in_order_and_retain_grad_sees_their_result():
    x, seen = leaf(1.0), []
    y = x * 2
    y.retain_grad()
    y.register_hook(lambda g: seen.append(g.item()))
    y.register_hook(lambda g: g * 10)
    y.register_hook(lambda g: g * 0).remove()
    (y * 3 + y).backward()
    assert (seen, y.grad.item(), x.grad.item()) == ([4], 40, 80)


def test_a_failed_backward_changes_no_grad():
    x, y = leaf(1.0), leaf(1.0)
    x.register_hook(lambda g: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        (x * y).backward()
    assert x.grad is y.grad is None and pg.is_grad_enabled()


def test_two_leaves_do_not_share_a_grad():
    x, y = leaf([1.0, 1.0]), leaf([1.0, 1.0])
    (x + y).backward(pg.ones(2) * 2)
    x.grad[0] = 7
    assert y.grad.tolist() == [2, 2]


def test_gradients_flow_back_across_backends_and_dtypes(backend, maybe_jit):
    x = leaf([1.0, 2.0], dtype=pg.float32, backend="numpy")
    maybe_jit(lambda: (x.to(backend, pg.float64) ** 2).sum().backward())()
    assert (x.grad.tolist(), x.grad.backend, x.grad.dtype) == ([2, 4], "numpy", pg.float32)
    hessian = maybe_jit(pg.hessian(lambda x: (x.to(backend) ** 3).sum()))(x.detach())
    assert (hessian.tolist(), hessian.backend) == ([[6, 0], [0, 12]], "numpy")


def test_operands_on_two_backends_raise():
    pytest.importorskip("jax")
    with pytest.raises(pg.DeviceMismatchError, match=r"numpy:cpu and jax:.*\.to\("):
        pg.ones(1, backend="numpy") + pg.ones(1, backend="jax")


def test_grad_modes_as_decorators_and_plain_calls():
    x = leaf(1.0)
    assert not pg.no_grad()(lambda: x * 2)().requires_grad
    with pg.no_grad():
        assert pg.enable_grad(lambda: x * 2)().requires_grad
        assert pg.grad(pg.sin)(0.0).item() == 1
    with pg.set_grad_enabled(True):
        pg.set_grad_enabled(False)
        assert not pg.is_grad_enabled()
    assert pg.is_grad_enabled()


def test_data_writes_through_unrecorded():
    x = leaf([1.0, 2.0])
    y = (x * x).sum()
    x.data[0] = 5
    x.data *= 2
    y.backward()
    assert (x.tolist(), x.is_leaf, x.grad.tolist()) == ([10, 4], True, [2, 4])


def test_arrays_are_copied_in_and_out(backend):
    array = np.ones(2)
    x = pg.tensor(array)
    array[0] = x.numpy()[1] = 5
    assert x.tolist() == [1, 1]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_a_leaf_of_its_own(clone, backend):
    x = leaf(2.0)
    (x * x).backward()
    y = clone(x)
    (y * y).backward()
    assert (x.grad.item(), y.grad.item(), y.backend) == (4, 8, backend)


def test_float_warns_that_it_drops_the_gradient():
    with pytest.warns(UserWarning, match="gradient"):
        math.sin(leaf(1.0))


def bad_hook():
    x = leaf([1.0, 2.0])
    x.register_hook(pg.sum)
    x.sum().backward()


MISTAKES = {
    "not on the tape": lambda: pg.tensor(1.0).backward(),
    "real scalar": lambda: leaf([1.0, 2.0]).backward(),
    r"has shape \(1,\)": lambda: leaf([1.0, 2.0]).backward([1.0]),
    "allow_unused": lambda: pg.autograd.grad(leaf(1.0) * 2, leaf(1.0)),
    "no_grad": lambda: leaf(1.0).add_(1),
    "use x.detach": lambda: (leaf(1.0) * 2).requires_grad_(False),
    "Write 1.0 for 1": lambda: leaf(1),
    "lose its gradient": lambda: np.asarray(leaf(1.0)),
    "a hook turned": bad_hook,
}


@pytest.mark.parametrize("message", MISTAKES)
def test_mistakes_are_explained(message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        MISTAKES[message]()


@pytest.fixture
def no_cycle_collector():
    gc.collect()
    gc.disable()
    with pg.use_backend("numpy"):
        yield
    gc.enable()


def test_only_what_the_gradient_needs_is_saved_and_backward_frees_it(no_cycle_collector):
    x = leaf([1.0, 2.0])
    needed, needless = x * 2, x * 3
    arrays = [weakref.ref(y._value.data) for y in (needed, needless)]
    loss = (pg.sin(needed) + needless).sum()
    del needed, needless
    assert [array() is None for array in arrays] == [False, True]
    loss.backward()
    assert arrays[0]() is None


@pytest.mark.slow
@pytest.mark.parametrize("run_backward", [True, False])
def test_a_graph_of_a_million_ops_runs_and_is_freed(run_backward, no_cycle_collector):
    def nodes():
        return sum(isinstance(x, Node) for x in gc.get_objects())

    x = y = leaf(1.0)
    before = nodes()
    for _ in range(1_000_000):
        y = y * 1.000001
    if run_backward:
        y.backward()
        assert_allclose(x.grad.item(), 1.000001**1_000_000)
    del y
    assert nodes() == before


def tape_step(w, rate):
    w.grad = None
    pg.exp(w * pg.random.uniform()).sum().backward()
    w.data -= rate * w.grad


def loop_step(w, rate):
    pg.grad(lambda w: pg.scan(lambda c, x: (pg.checkpoint(pg.sin)(c * x), c), rate, w)[0])(w)


jitted_exp = pg.jit(pg.exp)
STEPS = {
    "tape": tape_step,
    "jit": pg.jit(tape_step),
    "through jit": lambda w, rate: jitted_exp(w).sum().backward(),
    "never backward": lambda w, rate: pg.exp(w * rate),
    "transforms": lambda w, rate: pg.hessian(lambda w: pg.exp(w * rate).sum())(w),
    "loop": loop_step,
}


@pytest.mark.parametrize("steps", [200, pytest.param(20_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", STEPS)
def test_memory_is_flat_without_the_cycle_collector(name, steps, no_cycle_collector):
    w, counts = leaf([0.1, 0.2]), []
    for _ in range(2):
        for _ in range(steps // 2):
            STEPS[name](w, 1e-3)
        counts.append(len(gc.get_objects()))  # every array is held by one of these
    assert counts[1] - counts[0] < 20
