import numpy as np
import pytest

import plugrad as pg
from plugrad.ops import fft as ops

rng = np.random.default_rng(0)
REAL = rng.normal(size=(2, 5, 4))
COMPLEX = REAL + 1j * rng.normal(size=REAL.shape)
TRANSFORMS = [name for name in pg.fft.__all__ if not name.endswith(("freq", "shift"))]


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms_match_numpy(backend, name):
    x = REAL if name.startswith(("rfft", "ihfft")) else COMPLEX
    resized = {"s": (3, 7), "axes": (1, 0)} if name[-1] in "2n" else {"n": 7, "axis": 1}
    for options in [{}, {**resized, "norm": "forward"}]:
        got, expected = (getattr(module, name)(x, **options) for module in (pg.fft, np.fft))
        np.testing.assert_allclose(got.numpy(), expected, atol=1e-12, strict=True)


@pytest.mark.parametrize("n", [1, 4, 5])
def test_frequencies_and_shifts_match_numpy(n):
    for name in ("fftfreq", "rfftfreq"):
        expected = getattr(np.fft, name)(n, d=0.1)
        np.testing.assert_allclose(getattr(pg.fft, name)(n, d=0.1).numpy(), expected, strict=True)
    for name in ("fftshift", "ifftshift"):
        for axes in (None, 1):
            expected = getattr(np.fft, name)(REAL[:, :n], axes)
            assert getattr(pg.fft, name)(REAL[:, :n], axes).tolist() == expected.tolist()
            assert getattr(pg.fft, name)(REAL[:, :n], dim=axes).tolist() == expected.tolist()


@pytest.mark.parametrize("n", [4, 5])
def test_real_transforms_decompose_into_the_complex_one(n):
    x, half = REAL[0, :n], COMPLEX[0, :3]
    got = ops.rfft.decomposition(pg.asarray(x), axes=(0,), norm="ortho")
    np.testing.assert_allclose(got.numpy(), np.fft.rfft(x, axis=0, norm="ortho"))
    got = ops.irfft.decomposition(pg.asarray(half), axes=(0,), n=n, norm="backward")
    np.testing.assert_allclose(got.numpy(), np.fft.irfft(half, n, axis=0))


def test_dtypes(backend):
    assert pg.fft.fft(pg.arange(4)).dtype == pg.complex128
    assert pg.fft.rfft(pg.ones(4, dtype=pg.float16)).dtype == pg.complex64
    assert pg.fft.irfft(pg.ones(3, dtype=pg.complex64)).dtype == pg.float32


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: pg.fft.rfft(COMPLEX), TypeError, "rfft: takes a real signal"),
        (lambda: pg.fft.fft(REAL, n=0), ValueError, "fft: needs at least one point"),
        (lambda: pg.fft.fft(REAL, n=-1), ValueError, "fft: needs at least one point"),
        (lambda: pg.fft.irfft([1j]), ValueError, "irfft: needs at least one point"),
        (lambda: pg.fft.fftfreq(0), ValueError, "fftfreq: needs at least one point"),
        (lambda: pg.fft.ifft(REAL, norm="unit"), ValueError, "ifft: norm must be"),
        (lambda: pg.fft.fftn(REAL, (2, 2), (0,)), ValueError, "2 lengths for 1 axes"),
        (lambda: pg.fft.rfftn(1.0), ValueError, "at least one axis"),
        (lambda: pg.fft.fft(1.0), IndexError, "out of bounds"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()
