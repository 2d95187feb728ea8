"""Small inputs that other autodiff libraries get wrong."""

import math
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose

import plugrad as pg

pytestmark = pytest.mark.usefixtures("backend")


def tape_gradient(function, x):
    x = x.detach().requires_grad_()
    function(x).sum().backward()
    return x.grad


def reverse_gradient(function, x):
    return pg.grad(lambda x: function(x).sum())(x)


def forward_gradient(function, x):
    basis = pg.eye(x.size, dtype=x.dtype).reshape(x.size, *x.shape)
    return pg.vmap(lambda t: pg.jvp(lambda x: function(x).sum(), (x,), (t,))[1])(basis).reshape(
        x.shape
    )


def written(v):
    x = pg.zeros(2)
    x[np.array([0, 0])] = v
    return x


def nested_logsumexp(x):
    inner = pg.logsumexp(pg.stack([x - math.inf, x - math.inf]))
    return pg.logsumexp(pg.stack([inner, x]))


GRADIENTS = {
    "masked branch": (lambda x: pg.where(x > 0, pg.sqrt(x), x), [-9.0, 4.0], [1, 0.25]),
    "masked by index": (lambda x: pg.log(x)[1:], [0.0, 4.0], [0, 0.25]),
    "masked by relu": (lambda x: pg.sqrt(pg.relu(x)), [-1.0], [0]),
    "prod, one zero": (pg.prod, [2.0, 0.0, 5.0], [0, 10, 0]),
    "prod, two zeros": (pg.prod, [2.0, 0.0, 0.0], [0, 0, 0]),
    "squared norm at zero": (lambda x: pg.linalg.norm(x) ** 2, [0.0, 0.0], [0, 0]),
    "std of equals": (pg.std, [3.0, 3.0, 3.0], [0, 0, 0]),
    "logsumexp of -inf": (nested_logsumexp, 2.0, 1),
    "power at zero": (lambda x: x ** pg.arange(4.0), 0.0, 1),
    "exponent": (lambda y: 2**y, 3.0, 8 * math.log(2)),
    "repeated read": (lambda x: x[[0, 0]] * [1, 10], [1.0, 2.0], [11, 0]),
    "reversed": (lambda x: (x * 2)[::-1] * [1, 10], [1.0, 2.0], [20, 2]),
    "repeated write": (written, [3.0, 8.0], [0, 1]),
    "vector product": (lambda b: pg.tensor([1.0, 2.0]) @ b, [5.0, 6.0], [1, 2]),
    "matrix by vector": (lambda b: pg.arange(4.0).reshape(2, 2) @ b, [5.0, 6.0], [2, 4]),
    "vector by matrix": (lambda b: b @ pg.arange(4.0).reshape(2, 2), [5.0, 6.0], [1, 5]),
    "batch by vector": (lambda b: pg.arange(8.0).reshape(2, 2, 2) @ b, [5.0, 6.0], [12, 16]),
    "unequal pieces": (
        lambda x: pg.concat([x[:1], x, x[1:]]) * np.arange(6),
        np.ones(3),
        [1, 6, 8],
    ),
    "stacked columns": (
        lambda x: pg.stack([x, -x], axis=1) * [[1, 2], [3, 5]],
        [1.0, 1.0],
        [-1, -2],
    ),
    "mean over two axes": (
        lambda x: x.reshape(2, 2, 1).mean((0, 2)) * [2, 4],
        np.ones(4),
        [1, 2, 1, 2],
    ),
    "permutation": (
        lambda x: x.reshape(2, 2, 2).transpose(1, 2, 0) * np.arange(8).reshape(2, 2, 2),
        np.ones(8),
        [0, 2, 4, 6, 1, 3, 5, 7],
    ),
    "saturated sigmoid": (pg.sigmoid, -1000.0, 0),
    "tied maxima": (pg.max, [1.0, 3.0, 3.0], [0, 0.5, 0.5]),
    "kinks": (lambda x: pg.abs(x) + pg.relu(x), 0.0, 0),
}


@pytest.mark.parametrize("method", [tape_gradient, reverse_gradient, forward_gradient])
@pytest.mark.parametrize("case", GRADIENTS)
@pytest.mark.on_jax("extended")
def test_gradient(case, method, maybe_jit):
    function, x, expected = GRADIENTS[case]
    gradient = maybe_jit(lambda x: method(function, x))(pg.tensor(x))
    assert_allclose(gradient.numpy(), expected, rtol=1e-14)


@pytest.mark.parametrize("method", [tape_gradient, reverse_gradient, forward_gradient])
@pytest.mark.parametrize("case", ["masked branch", "repeated write", "prod, one zero"])
def test_gradient_of_jitted_function(case, method):
    function, x, expected = GRADIENTS[case]
    assert_allclose(method(pg.jit(function), pg.tensor(x)).numpy(), expected)


def test_mask_reaches_into_a_jitted_branch():
    gradient = reverse_gradient(lambda x: pg.where(x > 0, pg.jit(pg.sqrt)(x), x), [-9.0, 4.0][0])
    assert gradient.item() == 1


def test_second_derivative_of_a_masked_branch(maybe_jit):
    first = pg.grad(lambda x: pg.where(x > 1, pg.sqrt(pg.log(x)), x**3))
    assert maybe_jit(pg.grad(first))(-2.0).item() == -12
    assert maybe_jit(lambda x: pg.jvp(first, (x,), (1.0,))[1])(-2.0).item() == -12


def test_nan_in_the_selected_branch_stays(maybe_jit):
    assert math.isnan(maybe_jit(pg.grad(lambda x: pg.where(x < 0, pg.sqrt(x), x)))(-9.0).item())


def test_last_repeated_write_is_stored(maybe_jit):
    assert maybe_jit(written)(pg.tensor([3.0, 8.0])).tolist() == [8, 0]


def test_index_out_of_range(maybe_jit):
    with pytest.raises(IndexError, match="out of range for axis 0 of size 3"):
        maybe_jit(lambda x, i: x[i])(pg.tensor([10, 20, 30]), pg.tensor([3]))


def test_a_later_write_cannot_corrupt_a_gradient(maybe_jit):
    x = pg.tensor(3.0, requires_grad=True)

    def run():
        y = x * x
        with pg.no_grad():
            x[...] = 5
        y.backward()

    maybe_jit(run)()
    assert (x.item(), x.grad.item(), x.requires_grad) == (5, 6, True)


def test_backward_twice(maybe_jit):
    x = pg.tensor(3.0, requires_grad=True)

    def twice(retain):
        y = x * x
        y.backward(retain_graph=retain)
        y.backward()

    maybe_jit(twice)(True)
    assert x.grad.item() == 12
    with pytest.raises(RuntimeError, match="retain_graph"):
        maybe_jit(twice)(False)


def test_gradient_of_a_constant_is_zero(maybe_jit):
    assert maybe_jit(pg.grad(lambda x: 5.0))(1.0).item() == 0
    assert maybe_jit(pg.grad(pg.grad(lambda x: x + x)))(1.0).item() == 0


def test_no_perturbation_confusion(maybe_jit):
    assert maybe_jit(pg.grad(lambda x: pg.grad(lambda y: x * y)(2.0)))(3.0).item() == 1
    assert maybe_jit(pg.grad(lambda x: x * pg.grad(lambda y: x + y)(1.0)))(1.0).item() == 1


def test_gradient_keeps_float32(maybe_jit):
    gradient = maybe_jit(pg.grad(lambda x: x.max(axis=1).sum()))(np.eye(2, dtype=np.float32))
    assert gradient.dtype == gradient.numpy().dtype == np.float32


@pytest.mark.parametrize("number", [16777217.0, 2**32 + 5])
def test_64_bits_are_kept(number, maybe_jit):
    assert maybe_jit(lambda x: x + 0)(pg.tensor(number)).item() == number


def test_negative_integer_powers(maybe_jit):
    for exponent in (-1, pg.tensor([2, -1])):
        with pytest.raises(ValueError, match="negative integer powers"):
            maybe_jit(lambda x, y: x**y)(pg.tensor([2, 3]), exponent)


@pytest.mark.parametrize("left", [np.array([2.0]), np.float64(2)])
def test_numpy_operand_on_the_left(left, maybe_jit):
    x = pg.tensor([3.0], requires_grad=True)
    maybe_jit(lambda x: left * x)(x).backward()
    assert x.grad.tolist() == [2]


def test_deep_graph():
    x = y = pg.tensor(1.0, requires_grad=True)
    for _ in range(100_000):
        y = y * 1.00001
    y.backward()
    del y
    assert x.grad.item() == pytest.approx(2.718268237, abs=1e-9)


def test_grad_mode_nests_and_is_per_thread():
    seen = []
    with pg.no_grad():
        with pg.no_grad():
            pass
        assert not pg.is_grad_enabled()
        thread = threading.Thread(target=lambda: seen.append(pg.is_grad_enabled()))
        thread.start()
        thread.join()
    assert seen == [True]
    assert pg.is_grad_enabled()


def test_jit_outputs_are_fresh():
    total = pg.jit(pg.sum)
    results = [total(pg.tensor([n, n])) for n in (1.0, 2.0, 3.0)]
    assert [result.item() for result in results] == [2, 4, 6]


def test_jitted_draws_are_the_eager_draws():
    def draw():
        return pg.random.uniform(size=3)

    eager = [draw().tolist(), draw().tolist()]
    pg.random.seed(0)
    jitted = pg.jit(draw)
    assert [jitted().tolist(), jitted().tolist()] == eager
    assert eager[0] != eager[1]


def test_einsum_with_a_repeated_label(maybe_jit):
    x = pg.arange(16.0).reshape(2, 2, 4)
    assert maybe_jit(lambda x: pg.einsum("iij->i", x))(x).tolist() == [6, 54]


def test_a_tied_weight_takes_one_step(maybe_jit):
    model = pg.nn.Module()
    model.a = model.b = pg.nn.Parameter(pg.ones(()))
    opt = pg.optim.SGD(model.parameters(), lr=0.1)

    def step():
        (2 * model.a + 3 * model.b).backward()
        opt.step()

    maybe_jit(step)()
    assert model.a.item() == model.b.item() == 0.5
