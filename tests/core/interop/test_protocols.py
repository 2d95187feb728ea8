import numpy as np
import pytest
import scipy.special

import plugrad as pg

A = np.arange(6.0).reshape(2, 3)


def test_the_jacobian_of_a_numpy_dot(backend, maybe_jit):
    for jacobian in (pg.jacrev, pg.jacfwd):
        result = maybe_jit(jacobian(lambda x: np.dot(A, x)))(pg.ones(3))
        assert result.tolist() == A.tolist()


@pytest.mark.parametrize("left", [A[1], np.float64(2)])
def test_an_array_on_the_left_of_an_operator(backend, left):
    x = pg.ones(3, requires_grad=True)
    (left * x).sum().backward()
    np.testing.assert_array_equal(x.grad.numpy(), left)


def test_python_scalars_do_not_widen(backend):
    x = pg.ones(2, pg.float32)
    results = [np.fmax(x, 2.0), np.exp2(x), np.gradient(x, 0.5), np.sinc(x), np.sum(x, initial=1.0)]
    assert {result.dtype for result in results} == {pg.float32}


def test_writing_into_tensors_keeps_the_gradient(backend, maybe_jit):
    def total(x):
        out = np.zeros_like(x)
        assert np.multiply(x, 3, out=out) is out
        np.add.at(out, [0, 0, 2], x * x)
        np.copyto(out, 0.0, where=np.array([False, True, False]))
        return np.sum(out, out=np.zeros_like(x[0]))

    value, grad = maybe_jit(pg.value_and_grad(total))(pg.tensor([1.0, 2, 3]))
    assert (value.item(), grad.tolist()) == (26, [5, 4, 9])


def test_an_array_takes_a_result_that_has_no_derivative(backend):
    array = alias = np.ones(2)
    array += pg.tensor([1.0, 2])
    assert array is alias and array.tolist() == [2, 3]
    with pytest.raises(TypeError, match="cannot write float64 into int64"):
        np.add(pg.ones(2), 0.5, out=np.zeros(2, int))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (np.asarray, "detach"),
        (lambda x: np.array([x[0], x[1]]), "pg.stack"),
        (lambda x: np.full(3, x[0]), "detach"),
        (lambda x: np.full(3, x[0], float), "cannot hold"),
        (lambda x: np.zeros(3).__iadd__(x), r"a = a \+ x"),
        (lambda x: np.add.at(np.zeros(3), [0, 0, 1], x), "cannot hold"),
        (lambda x: np.zeros(3).__setitem__(slice(None), x), "detach"),
        (lambda x: A.dot(x), "detach"),
        (np.histogram, "numpy.histogram is not supported.*detach"),
        (np.frexp, "frexp is not supported"),
        (scipy.special.k0, "k0 is not supported"),
        (scipy.special.logsumexp, "detach"),
        (np.subtract.reduce, "subtract.reduce is not supported"),
        (lambda x: np.take(x, [5], mode="wrap"), "`mode` of numpy.take"),
        (lambda x: np.exp(x, where=x > 0), "`where` needs `out`"),
    ],
)
def test_a_gradient_is_never_dropped_silently(call, message):
    with pytest.raises(TypeError, match=message):
        call(pg.ones(3, requires_grad=True))
    with pytest.raises(TypeError, match=message):
        pg.grad(call)(pg.ones(3))


def test_other_array_types_get_their_turn():
    class Other:
        def __array_ufunc__(self, *args, **kwargs):
            return "theirs"

        __array_function__ = __array_ufunc__

    assert np.add(pg.ones(2), Other()) == np.dot(pg.ones(2), Other()) == "theirs"


def test_storing_one_element_in_an_array_is_not_silent():
    array = np.zeros(2)
    with pytest.warns(UserWarning, match="gradient"):
        array[0] = pg.tensor(2.0, requires_grad=True)
    with pytest.raises((pg.TraceError, ValueError)):
        pg.grad(lambda x: array.__setitem__(0, x))(2.0)


def test_no_nan_is_made_on_the_way_to_a_finite_answer():
    x = pg.tensor([-8.0, 1.0], requires_grad=True)
    with pg.detect_anomaly():
        (np.cbrt(x) + np.sinc(x - 1) + np.interp(x, [1], [2])).sum().backward()
    np.testing.assert_allclose(x.grad.numpy(), [1 / 12 + 1 / 9, 1 / 3])
