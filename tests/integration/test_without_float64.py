"""The libraries on a device whose widest float is float32, as a Mac's GPU's is."""

from pathlib import Path

import numpy as np
import pytest
import scipy.optimize
import scipy.special
import scipy.stats

import plugrad as pg
from plugrad import distributions as D, nn
from plugrad.backends.array_api import ArrayAPIBackend
from plugrad.nn import functional as F


@pytest.fixture(autouse=True)
def narrow(plug_in):
    backend = ArrayAPIBackend("narrow", np)
    del backend.dtypes[pg.float64], backend.dtypes[pg.complex128]
    plug_in(plugrad_backends=lambda: [pg.extend.BackendOffer("narrow", lambda: backend)])
    pg.set_default_dtype("float32")
    with pg.use_backend("narrow"):
        pg.random.seed(0)
        yield
    pg.set_default_dtype("float64")
    with pg.use_backend("numpy"):
        pg.random.seed(0)


pytestmark = [pytest.mark.extended, pytest.mark.filterwarnings("ignore:.* runs on the host")]

LINE = np.float32([1e-3, 0.3, 1.1, 4.2, 7.9, 8.1, 13.3, 19.0, 24.5, 26.0, 33.3, 80.0])
SHAPES = np.float32([[1e-4], [0.5], [3], [40], [1000]])
UNIT = np.float32([0, 0.01, 0.3, 0.5, 0.9, 1])
SPECIAL = {
    **dict.fromkeys(["i0", "i1", "i0e", "i1e", "erfcx"], (LINE,)),
    **dict.fromkeys(["j0", "j1", "y0", "y1"], (LINE,)),
    "gamma": (np.float32([-2.5, *LINE, 150]),),
    **dict.fromkeys(["beta", "betaln", "gammainc", "gammaincc"], (SHAPES, LINE)),
    **dict.fromkeys(["betainc", "betaincc"], (SHAPES[:, None], SHAPES, UNIT)),
}


@pytest.mark.parametrize("name", SPECIAL)
def test_special_functions(name):
    found = getattr(pg.special, name)(*map(pg.tensor, SPECIAL[name]))
    with np.errstate(over="ignore"):
        expected = getattr(scipy.special, name)(*(x.astype(float) for x in SPECIAL[name]))
        expected = expected.astype(np.float32)
    near_roots = 2e-6 if name[0] in "jy" or name == "betaln" else 1e-30
    np.testing.assert_allclose(found.numpy(), expected, 3e-4, near_roots, strict=True)


@pytest.mark.parametrize(
    ("name", "points", "shapes"),
    [
        ("t", [-30, -1, 0.5, 4], [[[1.5], [30], [np.inf]]]),
        ("gamma", [0.1, 3, 20], [[[0.5], [12]]]),
        ("chi2", [0.1, 3, 20], [4]),
        ("beta", [0.1, 0.5, 0.8], [[[0.5], [12]], 3]),
        ("poisson", [0, 3, 20], [[[0.5], [12]]]),
        ("binom", [0, 3, 20], [30, 0.25]),
    ],
)
def test_stats(name, points, shapes):
    ours, theirs = getattr(pg.stats, name)(*shapes), getattr(scipy.stats, name)(*shapes)
    for method in ("logpmf" if hasattr(theirs, "pmf") else "logpdf", "cdf", "sf"):
        found, expected = getattr(ours, method)(points), getattr(theirs, method)(points)
        np.testing.assert_allclose(found.numpy(), expected, 3e-4, 1e-30)


COUNT = 4000
SAMPLERS = {
    "gamma": (lambda: pg.random.gamma(0.3, size=COUNT), scipy.stats.gamma(0.3)),
    "huge gamma": (lambda: pg.random.gamma(1e6, size=COUNT), scipy.stats.gamma(1e6)),
    "beta": (lambda: pg.random.beta(2, 5, COUNT), scipy.stats.beta(2, 5)),
    "dirichlet": (lambda: pg.random.dirichlet([2, 1, 4], COUNT)[:, 0], scipy.stats.beta(2, 5)),
    "poisson": (lambda: pg.random.poisson(3.5, COUNT), scipy.stats.poisson(3.5)),
    "huge poisson": (lambda: pg.random.poisson(2**23, COUNT), scipy.stats.poisson(2**23)),
    "binomial": (lambda: pg.random.binomial(20, 0.2, COUNT), scipy.stats.binom(20, 0.2)),
    "huge binomial": (lambda: pg.random.binomial(2**23, 0.6, COUNT), scipy.stats.binom(2**23, 0.6)),
    "choice": (lambda: pg.random.choice(2, COUNT, p=[0.7, 0.3]), scipy.stats.bernoulli(0.3)),
    "Bernoulli": (lambda: D.Bernoulli(0.3).sample((COUNT,)), scipy.stats.bernoulli(0.3)),
    "Geometric": (lambda: D.Geometric(0.3).sample((COUNT,)), scipy.stats.geom(0.3, -1)),
    "StudentT": (lambda: D.StudentT(3.0).sample((COUNT,)), scipy.stats.t(3)),
    "NegativeBinomial": (
        lambda: D.NegativeBinomial(5, 0.4).sample((COUNT,)),
        scipy.stats.nbinom(5, 0.6),
    ),
    "Multinomial": (
        lambda: D.Multinomial(9, pg.tensor([0.2, 0.5, 0.3])).sample((COUNT,))[:, 2],
        scipy.stats.binom(9, 0.3),
    ),
    "trunc_normal_": (lambda: nn.init.trunc_normal_(pg.empty(COUNT)), scipy.stats.truncnorm(-2, 2)),
    "trunc_normal_ far out": (
        lambda: nn.init.trunc_normal_(pg.empty(COUNT), a=20, b=21),
        scipy.stats.truncnorm(20, 21),
    ),
}


@pytest.mark.parametrize("name", SAMPLERS)
def test_samplers(name):
    draw, law = SAMPLERS[name]
    sample, points = draw().numpy(), law.ppf(np.linspace(0.02, 0.98, 25))
    # Kolmogorov's bound, which a correct sampler exceeds once in a thousand seeds.
    assert abs((sample[:, None] <= points).mean(0) - law.cdf(points)).max() < 1.95 / COUNT**0.5


def test_counts_that_float32_cannot_hold_are_refused():
    with pytest.raises(ValueError, match=r"lam must be between 0 and 2 \*\* 23"):
        pg.random.poisson(2**24)
    with pytest.raises(ValueError, match=r"n must be a whole number between 0 and 2 \*\* 23"):
        pg.random.binomial(2**24, 0.5)


@pytest.mark.parametrize("fill", [nn.init.orthogonal_, nn.init.trunc_normal_])
def test_a_seed_gives_the_weights_that_it_gives_with_float64(fill, maybe_jit):
    def weights(backend):
        w, generator = pg.empty((3, 5), backend=backend), pg.random.Generator(1)
        maybe_jit(lambda: fill(w, generator=generator))()
        assert w.backend == backend
        return w.numpy()

    np.testing.assert_array_equal(weights("narrow"), weights("numpy"))


def grid(x):
    return F.affine_grid(x[:, 0, :2, :3], (2, 3, 4, 4), align_corners=False)


@pytest.mark.parametrize("method", ["RK45", "Radau"])
def test_solve_ivp(method):
    solution = pg.integrate.solve_ivp(lambda t, y: -y, (0, 1), [2.0], method)
    assert solution.y[0, -1].item() == pytest.approx(2 / np.e, rel=1e-3)


def definite(x):
    return x[0, 0] @ x[0, 0].mT + pg.eye(4, dtype=x.dtype)


PROGRAMS = {
    "arange": lambda x: x * pg.arange(0, 1, 0.25, dtype=x.dtype),
    "linspace": lambda x: x * pg.linspace(0, 1, 4, dtype=x.dtype),
    "float_power": lambda x: np.float_power(x, 2),
    "quantile": lambda x: np.quantile(x, [0.25, 0.6], axis=1),
    "gradient": lambda x: np.gradient(x, 0.5, axis=2),
    "fft": lambda x: pg.fft.irfft(pg.fft.rfft(x) * 2j),
    "expm": lambda x: pg.linalg.expm(x[0]),
    "cg": lambda x: pg.linalg.cg(definite(x), x[0, 0, 0])[0],
    "bicubic": lambda x: F.interpolate(x, (5, 3), mode="bicubic", antialias=True),
    "bilinear": lambda x: F.interpolate(x, scale_factor=1.5, mode="bilinear"),
    "grid_sample": lambda x: F.grid_sample(x, grid(x), align_corners=False),
    "avg_pool": lambda x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
    "adaptive_pool": lambda x: F.adaptive_avg_pool2d(x, 3),
    "ctc": lambda x: F.ctc_loss(x[0].log_softmax(-1), pg.ones((4, 1), int), [3] * 4, [1] * 4),
    "attention": lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True),
    "kl_divergence": lambda x: D.kl_divergence(D.Gamma(x + 1, 2.0), D.Gamma(x + 2, 1.0)),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_values_and_gradients_are_those_of_a_device_with_float64(name):
    def run():
        x = pg.tensor(np.random.default_rng(0).random((2, 3, 4, 4), np.float32), requires_grad=True)
        y = PROGRAMS[name](x)
        (y * y).sum().backward()
        return y.detach().numpy(), x.grad.numpy()

    with pg.use_backend("numpy"):
        expected = run()
    for found, wanted in zip(run(), expected, strict=True):
        np.testing.assert_allclose(found, wanted, 1e-4, 1e-4 * abs(wanted).max())


def test_float64_is_cast_on_the_side_that_has_it():
    wide = pg.tensor([1 / 3], pg.float64, backend="numpy")
    assert wide.to("narrow", dtype=pg.float32).tolist() == [np.float32(1 / 3)]
    x = pg.tensor([3.0], requires_grad=True)
    x.to("numpy", dtype=pg.float64).square().sum().backward()
    assert (x.grad.backend, x.grad.tolist()) == ("narrow", [6])
    with pg.use_backend("numpy"):
        source = nn.Linear(2, 2).double()
    model = nn.Linear(2, 2)
    model.load_state_dict(source.state_dict())
    assert model.weight.tolist() == source.to("narrow", dtype=pg.float32).weight.tolist()


def test_a_released_checkpoint_loads():
    loaded = pg.load(Path(__file__).parents[1] / "core" / "storage" / "format1.safetensors")
    w, b = loaded["model"].values()
    assert (w.backend, w.tolist()) == ("narrow", [[1, 2], [3, 4]])
    assert (b.backend, b.dtype) == ("numpy", pg.bfloat16)  # which is missing too


@pytest.mark.parametrize(
    "function",
    [
        lambda rate: 1 - rate,
        lambda rate: rate**2 / 3,
        lambda rate: abs(rate * 1j),
        lambda rate: pg.where(rate > 0.1, rate, 2.0),
        lambda rate: pg.where(pg.asarray(True), rate, 2.0),
        lambda rate: pg.clip(rate, 0.3, 1.0),
        lambda rate: pg.cond(rate > 0.1, lambda: rate, lambda: 2.0),
        lambda rate: pg.while_loop(lambda x: x < 9.0, lambda x: x * 2.0, rate),
    ],
)
def test_a_python_float_that_jit_traces(function):
    expected = float(function(0.25))
    assert float(pg.jit(function)(0.25)) == pytest.approx(expected)


def test_the_gradient_of_a_loop_over_a_python_float():
    def root(a):
        return pg.while_loop(lambda x: abs(x * x - a) > 1e-5, lambda x: (x + a / x) / 2, a)

    assert pg.grad(root)(4.0).item() == pytest.approx(0.25, rel=1e-4)


def test_a_layer_takes_a_float64_array(maybe_jit):
    layer, x = nn.Linear(3, 2), np.full((1, 3), 0.5)
    assert maybe_jit(lambda: layer(x))().tolist() == layer(np.float32(x)).tolist()


def test_scipy_minimizes():
    both = pg.optim.for_scipy(pg.value_and_grad(lambda x: ((x - 3) ** 2).sum()))
    assert scipy.optimize.minimize(both, [0.0], jac=True).x == pytest.approx([3], rel=1e-5)
