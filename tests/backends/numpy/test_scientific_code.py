"""What scientific programs are made of stays in the native call, and agrees with NumPy or SciPy."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import plugrad as pg
from tests.fuzz.compiled import compiling_for

RNG = np.random.default_rng(0)


def natively(function, *arrays, capsys, threads=3):
    """The results of `function` as the body of a loop, which must be one native call."""

    def looped(*arrays):
        rows = pg.scan(lambda _, row: (None, function(pg, *row)), None, arrays)[1]
        return [x[1] for x in rows]

    with pg.use_backend("numpy"), compiling_for(threads):
        jitted, stacks = pg.jit(looped), [pg.asarray(np.stack([x, x])) for x in arrays]
        jitted.explain(*stacks)
        assert "1 native call, 0 ops outside" in capsys.readouterr().out
        return [x.numpy() for x in jitted(*stacks)]


def complex_normal(*shape):
    return RNG.normal(size=shape) + 1j * RNG.normal(size=shape)


@pytest.mark.parametrize(
    "dtype", ["complex128", pytest.param("complex64", marks=pytest.mark.extended)]
)
@pytest.mark.parametrize("n", [1, 2, 7, 24, 61, 67, 128, 134, 360, 8192])
def test_fourier_transforms_of_any_length(n, dtype, capsys):
    def transforms(xp, *arrays):
        results = []
        for z, axis in zip(arrays, [0, 1, 1, 0, 1], strict=True):
            results += [xp.fft.fft(z, axis=axis), xp.fft.ifft(z, axis=axis, norm="ortho")]
            results += [xp.fft.rfft(z.real, axis=axis, norm="forward"), xp.fft.irfft(z, n, axis)]
        return results

    arrays = [complex_normal(*s).astype(dtype) for s in [(n,), (9, n), (32, n), (n, 19), (2, n, 3)]]
    expected = transforms(np, *(z.astype(complex) for z in arrays))
    for got, wanted in zip(natively(transforms, *arrays, capsys=capsys), expected, strict=True):
        assert_allclose(got, wanted, 0, 12 * np.finfo(dtype).eps * abs(wanted).max())


def test_a_nan_stays_in_its_own_line(capsys):
    x = np.ones((12, 16))
    x[5, 3] = np.nan
    (spectra,) = natively(lambda xp, x: [xp.fft.rfft(x)], x, capsys=capsys)
    assert np.isnan(spectra).any(axis=1).tolist() == [row == 5 for row in range(12)]


@pytest.mark.parametrize("n", [3, pytest.param(20, marks=pytest.mark.extended)])
def test_complex_solves_and_exponentials(n, capsys):
    def algebra(xp, a, b):
        la = pg.linalg if xp is pg else scipy.linalg
        positive = a @ xp.conj(a).T + xp.eye(n)
        triangular = [
            la.solve_triangular(a, b, lower=True),
            la.solve_triangular(a, b, 0, False, True),
        ]
        exponentials = [la.expm(scale * a) for scale in (0, 0.01, 3j)]
        return [la.solve(a, b), la.inv(a), xp.linalg.cholesky(positive), *triangular, *exponentials]

    arrays = complex_normal(n, n) + 3 * np.eye(n), complex_normal(n, 2)
    for got, wanted in zip(
        natively(algebra, *arrays, capsys=capsys), algebra(np, *arrays), strict=True
    ):
        assert_allclose(got, wanted, 0, 1e-12 * abs(wanted).max())


def test_exponentials_far_from_normal_and_not_finite(backend):
    a = np.array(
        [[[1, 1e8], [0, -1]], [[0, 1e200], [0, 0]], -50 * np.eye(2), [[np.inf, 0], [0, 1]]]
    )
    found = pg.jit(lambda a: pg.linalg.expm(1 * a))(a).numpy()
    expected = [
        [[np.e, 1e8 * np.sinh(1)], [0, 1 / np.e]],
        a[1] + np.eye(2),
        np.exp(-50) * np.eye(2),
    ]
    assert_allclose(found[:3], expected, rtol=2e-14)
    assert np.isnan(found[3]).all()


@pytest.mark.parametrize(("dtype", "rate"), [("float32", 1e7), ("float64", 1e15)])
def test_a_stiff_exponential_keeps_its_slow_mode(dtype, rate, backend):
    a = np.array([[[-rate, 0], [0, -0.1]], [[-rate, 0], [rate, -0.1]], [[-rate, rate], [1, -1]]])
    slow = pg.jit(lambda a: pg.linalg.expm(1 * a)[:, 1, 1])(a.astype(dtype))
    expected = [np.exp(-0.1), np.exp(-0.1), rate / (1 + rate)]
    assert_allclose(slow.numpy(), expected, rtol=20 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64"])
def test_integer_powers_and_products(dtype, capsys):
    def arithmetic(xp, a):
        running = xp.cumulative_prod(a | 1, axis=0, dtype=dtype)
        return [a ** (a & 31), 2 ** (a & 7), a @ a.T, (a > 0) @ (a.T > 9), running]

    a = RNG.integers(-100, 100, (70, 9)).astype(dtype)
    for got, wanted in zip(natively(arithmetic, a, capsys=capsys), arithmetic(np, a), strict=True):
        assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_matrices_times_vectors(dtype, capsys):
    def products(xp, *matrices):
        pairs = [(a, a[::-1, 0], a[0]) for a in matrices]
        return [y for a, u, v in pairs for y in (a @ v, u @ a, a.T @ u, a[:, 1:] @ v[1:])]

    arrays = [RNG.normal(size=s).astype(dtype) for s in [(9, 8), (16, 64), (41, 13), (8, 2047)]]
    expected = products(np, *(a.astype(float) for a in arrays))
    for got, wanted in zip(natively(products, *arrays, capsys=capsys), expected, strict=True):
        assert_allclose(got, wanted, 0, 20 * np.finfo(dtype).eps * abs(wanted).max())


def test_signs_and_quotients_of_floats(capsys):
    def arithmetic(xp, x, y):
        return [xp.signbit(x), xp.copysign(y, x), x // y]

    x, y = np.array([1, -0.0, -7.5, 6, 0, -1]), np.array([0.1, 3, 2, -1.5, -4, 0])
    with np.errstate(divide="ignore"):
        assert_array_equal(natively(arithmetic, x, y, capsys=capsys), arithmetic(np, x, y))


@pytest.mark.parametrize("exponents", [[-3, 0, 1, 2, 17, 63], [0, 2, -64, 101]])
def test_powers_with_whole_exponents(exponents, capsys):
    def powers(xp, x, given):
        return [x[:, None] ** given, x[:, None] ** xp.arange(-2, 20), x**-6]

    x = np.concatenate([RNG.uniform(-2, 2, 1000), [0, -0.0, np.inf, -np.inf, np.nan, 1e300]])
    with np.errstate(all="ignore"):
        expected = powers(np, x, np.array(exponents))
    for got, wanted in zip(
        natively(powers, x, np.array(exponents), capsys=capsys), expected, strict=True
    ):
        assert_allclose(got, wanted, rtol=1e-14)


def test_jacobians_of_many_small_vectors_need_no_scratch_for_each(capsys):
    def model(w, x):
        turned = x + pg.linalg.cross(w, x) + w * (w @ x)
        return turned[:2] / pg.sqrt((turned**2).sum())

    jacobians, (w, x) = pg.vmap(pg.jacrev(model)), RNG.normal(size=(2, 200_000, 3))
    with pg.use_backend("numpy"):
        jitted = pg.jit(jacobians)
        assert_allclose(jitted(w, x)[:99].numpy(), jacobians(w[:99], x[:99]).numpy(), 1e-9, 1e-13)
        jitted.explain(w, x)
    scratch = int(capsys.readouterr().out.split("scratch: ")[1].split()[0].replace(",", ""))
    assert scratch < x.nbytes
