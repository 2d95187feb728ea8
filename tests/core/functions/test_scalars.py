"""What NumPy returns as a scalar is a value. Other tensors without axes are written in place."""

import copy

import numpy as np
import pytest

import plugrad as pg
from plugrad import nn


def decay(p):
    y, path = 1.0, []
    for _ in range(10):
        y -= 0.1 * p[0] * y
        path.append(y)
    return sum(path)


def test_a_path_of_scalars_and_its_gradient(backend, maybe_jit):
    p = np.ones(1)
    slope = (decay(p + 1e-6) - decay(p - 1e-6)) / 2e-6
    value, gradient = maybe_jit(pg.value_and_grad(decay))(p)
    leaf = pg.tensor(p, requires_grad=True)
    maybe_jit(decay)(leaf).backward()
    assert value.item() == pytest.approx(decay(p))
    assert [gradient.item(), leaf.grad.item()] == pytest.approx([slope, slope])


def square_root(a):
    v = a * 1
    for _ in range(50):
        old = v
        v -= (v * v - a) / (2 * v)
        if abs(v - old) < 1e-12:
            break
    return v


def test_newtons_loop_converges(backend):
    assert square_root(pg.tensor(2.0)).item() == pytest.approx(2**0.5)
    assert pg.grad(square_root)(2.0).item() == pytest.approx(0.5 / 2**0.5)


def test_newtons_loop_sees_each_change(backend, maybe_jit):
    def changes(a):
        v, seen = a * 1, []
        for _ in range(3):
            old = v
            v -= (v * v - a) / (2 * v)
            seen.append(v - old)
        return np.stack(seen)

    np.testing.assert_allclose(maybe_jit(changes)(pg.tensor(2.0)).numpy(), changes(np.array(2.0)))


ZERO_DIMENSIONAL = [
    "x.sum()",
    "x[0]",
    "x[0] * 2",
    "x @ x",
    "x.max()",
    "x.std()",
    "next(iter(x))",
    "np.linalg.norm(x)",
    "np.median(x)",
    "np.einsum('i,i', x, x)",
    "np.trace(np.outer(x, x))",
    "np.take(x, 1)",
    "x.sum().copy()",
    "x[0, ...]",
    "x[0, ...][()]",
    "x[0, ...].copy()",
    "x[:1].reshape(())",
    "x[:1].squeeze()",
    "np.zeros((), like=x)",
    "np.zeros_like(x[0])",
    "np.array(1.0, like=x)",
]


@pytest.mark.parametrize("expression", ZERO_DIMENSIONAL)
@pytest.mark.on_jax("extended")
def test_augmented_assignment_rebinds_where_it_does_in_numpy(expression, backend, maybe_jit):
    scope = {"np": np}
    exec(f"def run(x):\n    old = new = {expression}\n    new += 1\n    return old, new, x", scope)
    run, expected = maybe_jit(scope["run"]), scope["run"](np.array([1.0, 2.0]))
    for _ in range(2):
        for ours, theirs in zip(run(pg.tensor([1.0, 2.0])), expected, strict=True):
            np.testing.assert_allclose(ours.numpy(), theirs)


def bump(x):
    x += 1
    return x * x


def gradient_of_a_leaf():
    leaf = pg.tensor(1.0, requires_grad=True)
    (leaf * leaf).backward()
    return leaf.grad


WRITTEN_IN_PLACE = {
    "tensor": lambda: pg.tensor(2.0),
    "parameter": lambda: nn.Parameter(pg.ones(2).sum()),
    "buffer": lambda: nn.Buffer(pg.ones(2).sum()),
    "grad": gradient_of_a_leaf,
    "deepcopy": lambda: copy.deepcopy(pg.tensor(2.0)),
}


@pytest.mark.parametrize("make", WRITTEN_IN_PLACE.values(), ids=WRITTEN_IN_PLACE)
def test_a_helper_writes_to_state_without_axes_and_not_to_a_scalar(make, backend, maybe_jit):
    state, scalar, helper = make(), pg.ones(2).sum(), maybe_jit(bump)
    with pg.no_grad():
        assert [helper(x).item() for x in (state, scalar, state, scalar)] == [9, 9, 16, 9]
    assert (state.item(), scalar.item()) == (4, 2)


def test_a_number_given_to_a_transform_is_a_value(backend, maybe_jit):
    def run(x):
        return bump(x) + x

    value, gradient = maybe_jit(pg.value_and_grad(run))(2.0)
    assert (value.item(), gradient.item(), float(maybe_jit(run)(2.0))) == (run(2.0), 7, run(2.0))


def test_an_element_keeps_its_value(backend, maybe_jit):
    def swap(x):
        x[0], x[1] = x[1], x[0]
        return x

    assert maybe_jit(swap)(pg.tensor([1.0, 2.0])).tolist() == [2, 1]


def test_a_running_total_leaves_its_first_term_alone(backend, maybe_jit):
    def losses(x):
        total = first = x.sum()
        total += (x * x).sum()
        return first, total

    assert [x.item() for x in maybe_jit(losses)(pg.tensor([1.0, 2.0]))] == [3, 8]


def test_a_method_of_pytorchs_kind_writes_to_a_scalar(backend, maybe_jit):
    total = pg.ones(2).sum()
    maybe_jit(lambda x: x.mul_(2))(total)
    assert total.item() == 4


def test_gradients_and_casts_of_a_tensor_without_axes_are_written_in_place(backend):
    p = nn.Parameter(pg.tensor(2.0, pg.float32))
    made = [*pg.autograd.grad(p * p, p), pg.grad(pg.square)(p.detach()), p.detach().half()]
    for x in made:
        x *= 0.5
    assert [x.item() for x in made] == [2, 2, 1]
    slope = kept = pg.grad(pg.square)(2.0)
    slope *= 0.5
    assert (slope.item(), kept.item()) == (2, 4)
