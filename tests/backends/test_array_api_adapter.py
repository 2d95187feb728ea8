"""The adapter on libraries that follow the standard only in part."""

import types

import array_api_strict
import numpy as np
import pytest

import plugrad as pg
from plugrad.backends.array_api import ArrayAPIBackend
from plugrad.cli import main
from plugrad.extend import BackendOffer


def numpy_without(*names):
    return types.SimpleNamespace(**{k: v for k, v in vars(np).items() if k not in names})


@pytest.fixture
def offer(plug_in):
    return lambda load: plug_in(plugrad_backends=lambda: [BackendOffer("partial", load)])


def test_an_optional_function_may_be_missing(offer):
    xp = numpy_without("hypot", "logaddexp", "__array_namespace_info__")
    offer(lambda: ArrayAPIBackend("partial", xp))
    assert pg.hypot(pg.tensor(3.0, backend="partial"), 4.0).item() == 5


@pytest.mark.parametrize("half", [pg.bfloat16, pg.float16])
def test_autocast_rounds_as_a_cast_would_where_there_is_no_half_precision(offer, half):
    offer(lambda: ArrayAPIBackend("partial", array_api_strict))
    with np.errstate(all="ignore"):
        every = np.arange(2**16, dtype=np.uint16).view(half).astype(np.float32)
        ties = every[:-1] + np.diff(every) / 2
        x = np.concatenate([every, ties, np.float32([65520, 3.3961775e38, 3.4e38])])
        x = np.concatenate([x, np.nextafter(x, np.inf), np.nextafter(x, -np.inf)])
        expected = x.astype(half).astype(np.float32)
    with pg.use_backend("partial"), pg.autocast(dtype=half):
        found = pg.tensor(x[:, None]) @ pg.ones((1, 1), "float32")
    np.testing.assert_array_equal(found.numpy()[:, 0], expected, strict=True)


def test_one_error_names_all_that_is_required_and_missing(offer):
    backend = ArrayAPIBackend("partial", numpy_without("atan2", "hypot", "searchsorted", "tanh"))
    backend.kernels["tanh"] = np.tanh
    offer(lambda: backend)
    x = pg.tensor(0.0, backend="partial")
    assert pg.tanh(x).item() == 0
    words = "no kernel for atan2, scatter, scatter_add, as its library lacks atan2, searchsorted"
    with pytest.raises(pg.BackendError, match=words):
        pg.atan2(x, x)


def test_a_library_that_cannot_make_arrays_is_unavailable(offer):
    offer(lambda: ArrayAPIBackend("partial", numpy_without("astype", "sin")))
    assert "its library lacks astype, sin." in pg.backend_info("partial").unavailable


@pytest.fixture
def two_devices(offer):
    """The second device has no float64."""
    devices = {"cpu": "CPU_DEVICE", "small": "no_float64"}
    placements = {name: array_api_strict.Device(own) for name, own in devices.items()}

    class Strict(ArrayAPIBackend):
        downloads = 0

        def to_numpy(self, array):
            self.downloads += 1
            return np.from_dlpack(array.to_device(placements["cpu"]))

    backend = Strict("partial", array_api_strict, placements)
    offer(lambda: backend)
    return backend


def test_a_dtype_may_be_missing_on_one_device(two_devices, capsys, monkeypatch):
    x = pg.tensor([1.0, 2.0], backend="partial")
    with pytest.raises(pg.BackendError, match=r"no float64 on small.*another device"):
        x.to(device="small")
    w = x.to(device="small", dtype=pg.float32).requires_grad_()
    optimizer = pg.optim.Adam([w], lr=0.5)
    (w * w).sum().backward()
    optimizer.step()
    assert w.tolist() == pytest.approx([0.5, 1.5])
    monkeypatch.setattr(pg, "list_backends", lambda: ["partial"])  # the others are slow to load
    assert main(["backends"]) == 0
    assert "float64 on small" in capsys.readouterr().out


def test_an_array_of_the_library_is_copied_where_it_lies(two_devices, maybe_jit):
    source = array_api_strict.asarray([1, 2], device=two_devices.placements["small"])
    x = maybe_jit(lambda: pg.asarray(source, "float32", backend="partial", device="small"))()
    y = pg.asarray(source, backend="partial", device="small")
    source[0] = 9
    assert (x.dtype, x.device, y.dtype) == (pg.float32, "small", pg.int64)
    assert x.tolist() == y.tolist() == [1, 2]


def test_it_does_not_visit_the_host(two_devices, monkeypatch):
    monkeypatch.setattr(two_devices, "from_numpy", None)
    x = pg.tensor(array_api_strict.ones(3), backend="partial")
    assert (x.shape, two_devices.downloads) == ((3,), 0)


@pytest.mark.parametrize("loop", ["scan", "python"])
def test_a_long_gradient_does_not_drift_where_there_is_no_float64(two_devices, loop):
    steps, place = 2500, {"dtype": "float32", "backend": "partial", "device": "small"}
    # The sweep comes last to terms that are too small to change the total, each by itself.
    terms = np.zeros((steps, 2), np.float32)
    terms[-1], terms[:400] = [1, np.inf], 5e-8
    rows = pg.tensor(terms, **place)

    def total(weight):
        if loop == "scan":
            return pg.scan(lambda _, row: (None, row * weight), None, rows)[1].sum()
        return pg.stack([row * weight for row in rows]).sum()

    gradient = pg.grad(total)(pg.ones(2, **place))
    assert gradient.tolist() == pytest.approx([1 + 400 * 5e-8, np.inf], rel=2e-7)
