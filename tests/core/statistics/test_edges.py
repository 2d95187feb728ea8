"""Derivatives at the edges of ranges and beyond, against one-sided differences of SciPy's."""

import itertools

import numpy as np
import pytest
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose

import plugrad as pg
from plugrad import distributions as D, special, stats

INF = np.inf
STEPS = 2.0 ** np.array([-9, -12, -15])
TAILS = ["cdf", "sf", "logcdf", "logsf"]
SHAPE, CHANCE = [-1, 0, 0.5, 1, 1.5, 2, 3, 4.5], [-0.5, 0, 0.25, 1, 1.5]
PLACED = {"x": [-1, 0, 0.75, 2, 3], "loc": [0], "scale": [-2, 2]}
FAMILIES = {
    **dict.fromkeys(["norm", "cauchy", "logistic", "uniform", "expon"], PLACED),
    "laplace": PLACED | {"x": [-1, 3]},
    "lognorm": PLACED | {"s": [-1, 0, 0.5]},
    "t": PLACED | {"df": [-1, 0, 3]},
    "gamma": PLACED | {"a": SHAPE},
    "chi2": PLACED | {"df": 2 * np.array(SHAPE)},
    "weibull_min": PLACED | {"c": SHAPE},
    "beta": PLACED | {"a": SHAPE, "b": SHAPE},
    "bernoulli": {"k": [-1, 0, 0.5, 1, 2], "p": CHANCE},
    "binom": {"k": [-1, 0, 1, 2, 3, 4, 5], "n": [-1, 0, 1, 4], "p": CHANCE},
    "nbinom": {"k": [-1, 0, 1, 2, 3], "n": [-1, 0, 1, 2.5], "p": CHANCE},
    "poisson": {"k": [-1, 0, 1, 2, 3], "mu": [-1, 0, 2]},
}


def inward(name, values):
    """The direction of a step that stays in the range. Every upper end here is 1 or more."""
    side = np.where(values["x" if name == "loc" else name] >= 1, -1, 1)
    return -side if name == "loc" else np.abs(side) if name == "scale" else side


def differences(reference, values, names):
    """A one-sided derivative, its uncertainty, and whether it exists."""

    def quotient(values, names, h):
        if not names:
            return reference(**values)
        step = sides[names[0]] * h
        moved = values | {names[0]: values[names[0]] + step}
        return (quotient(moved, names[1:], h) - quotient(values, names[1:], h)) / step

    sides = {name: inward(name, values) for name in names}
    coarse, middle, fine = (quotient(values, names, h) for h in STEPS)
    change, noise = abs(fine - middle), 1e-4 * (1 + abs(fine))
    return fine, 2 * change + noise, change < 0.7 * abs(middle - coarse) + noise


def derivative(function, name, mode):
    def by_name(**values):
        def moved(x):
            return function(**values | {name: x})

        x = values[name]
        if mode == "fwd":
            return pg.jvp(moved, (x,), (pg.ones_like(x),))[1]
        return pg.grad(lambda x: moved(x).sum())(x)

    return by_name


def sweep(function, reference, axes, order, fixed=(), unknown=None, wrap=lambda f: f):
    """Where a slope exists it is right, and elsewhere it is not finite.

    NaN will do for a second derivative, and for a first where `unknown(name, **values)`.
    """
    values = dict(
        zip(axes, np.array(list(itertools.product(*axes.values())), float).T, strict=True)
    )
    faults, tensors = [], {name: pg.tensor(x) for name, x in values.items()}
    with np.errstate(all="ignore"):
        value = reference(**values)
        assert_allclose(function(**tensors).numpy(), value, 1e-11, 1e-14)
        for names in itertools.product([name for name in axes if name not in fixed], repeat=order):
            expected, error, exists = differences(reference, values, names)
            moved = {name: values[name] + inward(name, values) * STEPS[-1] for name in names}
            stays_infinite = np.isinf(value) & (reference(**values | moved) == value)
            is_excused = stays_infinite | ((order > 1) & ~np.isfinite(value))
            if len(set(names)) > 1:  # a mixed derivative is asked for beside a finite gradient
                for name in names:
                    is_excused |= ~differences(reference, values, [name])[2]
            may_be_nan = order > 1 or (unknown is not None and unknown(*names, **values))
            for modes in itertools.product(["rev", "fwd"], repeat=order):
                slope = function
                for name, mode in zip(names, modes, strict=True):
                    slope = derivative(slope, name, mode)
                found = wrap(slope)(**tensors).numpy()
                is_right = (abs(found - expected) <= error) | (np.isnan(found) & may_be_nan)
                is_right = np.where(exists, is_right, ~np.isfinite(found)) | is_excused
                for i in np.flatnonzero(~is_right):
                    point = {name: x[i].item() for name, x in values.items()}
                    faults.append(f"{names} {modes} at {point}: {found[i]}, not {expected[i]:.4g}")
    assert not faults, "\n".join(faults)


ORDERS = pytest.mark.parametrize("order", [1, pytest.param(2, marks=pytest.mark.extended)])


def sweep_family(name, method, order, **options):
    family, scipys, axes = getattr(stats, name), getattr(scipy.stats, name), FAMILIES[name]
    point, *_ = axes

    def function(**values):
        return getattr(family, method)(values.pop(point), **values)

    def reference(**values):  # SciPy's logcdf is 0 past the support, even for invalid parameters
        return getattr(scipys, method)(**values) + 0 * scipys.cdf(**values)

    sweep(function, reference, axes, order, {"k", "n"} if name == "binom" else {"k"}, **options)


@ORDERS
@pytest.mark.parametrize("method", ["density", "logdensity", *TAILS])
@pytest.mark.parametrize("name", FAMILIES)
def test_families(name, method, order):
    sweep_family(name, method.replace("density", "pmf" if "k" in FAMILIES[name] else "pdf"), order)


FUNCTIONS = {
    "xlogy": {"x": [0, 2], "y": [-1, 0, 0.5]},
    "xlog1py": {"x": [0, 2], "y": [-2, -1, 0.5]},
    "entr": {"x": [-1, 0, 1]},
    **{name: {"x": CHANCE} for name in ["logit", "ndtri"]},
    "erfinv": {"x": [-2, -1, 1, 2]},
    **{name: {"x": [-2, 0, 0.5]} for name in ["gamma", "gammaln", "digamma", "y0", "y1"]},
    **{name: {"a": [0, 0.5], "b": [2]} for name in ["beta", "betaln"]},
    **{name: {"a": SHAPE, "x": [-1, 0, 0.5, 3, INF]} for name in ["gammainc", "gammaincc"]},
    **{name: {"a": SHAPE, "b": SHAPE, "x": CHANCE} for name in ["betainc", "betaincc"]},
}


@ORDERS
@pytest.mark.parametrize("name", FUNCTIONS)
def test_special_functions(name, order):
    def of(module):
        return lambda **values: getattr(module, name)(*values.values())

    def is_by_a_shape_of_zero(argument, **values):
        return (values[argument] == 0) & (argument in "ab")

    sweep(of(special), of(scipy.special), FUNCTIONS[name], order, unknown=is_by_a_shape_of_zero)


def weights(p, q):
    return (pg if isinstance(p, pg.Tensor) else np).stack([p, q, 0 * p + 0.5], -1)


def shares(p, q):
    return weights(p, q) / (p + q + 0.5)[:, None]


ENDS, PAIRS = {"p": [0, 0.25, 1]}, {"p": [0, 0.25, 1], "q": [0, 0.5, 1]}
COUNTED = {"k": [0, 1], **ENDS}
LEVELS = {"x": CHANCE, "scale": [2]}


def mixed(component, mass, event=lambda k: k):
    """An even mixture, of which some components rule the value out."""

    def function(k, p, q):
        even = D.Categorical(logits=np.zeros(3))
        return D.MixtureSameFamily(even, component(weights(p, q))).log_prob(event(k))

    return (
        function,
        lambda k, p, q: np.log(mass(k[:, None], weights(p, q)).mean(-1)),
        COUNTED | PAIRS,
    )


OBJECTS = {
    "Bernoulli.log_prob": (
        lambda k, p: D.Bernoulli(p).log_prob(k),
        scipy.stats.bernoulli.logpmf,
        COUNTED,
    ),
    "Binomial.log_prob": (
        lambda k, p: D.Binomial(3, p).log_prob(3 * k),
        lambda k, p: scipy.stats.binom.logpmf(3 * k, 3, p),
        COUNTED,
    ),
    "Geometric.log_prob": (
        lambda k, p: D.Geometric(p).log_prob(k),
        lambda k, p: scipy.stats.geom.logpmf(k + 1, p),
        COUNTED | {"p": [1]},
    ),
    "NegativeBinomial.log_prob": (
        lambda k, p: D.NegativeBinomial(2.5, p).log_prob(k),
        lambda k, p: scipy.stats.nbinom.logpmf(k, 2.5, 1 - p),
        COUNTED | {"p": [0]},
    ),
    "Poisson.log_prob": (
        lambda k, p: D.Poisson(p).log_prob(k),
        lambda k, p: scipy.stats.poisson.logpmf(k, p),
        COUNTED,
    ),
    "Categorical.log_prob": (
        lambda p, q: D.Categorical(weights(p, q)).log_prob(0),
        lambda p, q: np.log(shares(p, q)[:, 0]),
        PAIRS,
    ),
    "Multinomial.log_prob": (
        lambda p, q: D.Multinomial(3, weights(p, q)).log_prob([1, 0, 2]),
        lambda p, q: scipy.stats.multinomial.logpmf([1, 0, 2], 3, shares(p, q)),
        PAIRS,
    ),
    "mixture.log_prob": (
        lambda p, q: D.MixtureSameFamily(
            D.Categorical(weights(p, q)), D.Poisson([1.0, 2, 3])
        ).log_prob(1),
        lambda p, q: np.log(shares(p, q) @ scipy.stats.poisson.pmf(1, [1, 2, 3])),
        PAIRS,
    ),
    **{
        f"mixture.{name}": mixed(component, mass)
        for name, component, mass in [
            ("Poisson", D.Poisson, scipy.stats.poisson.pmf),
            ("Bernoulli", D.Bernoulli, scipy.stats.bernoulli.pmf),
            ("Binomial", lambda p: D.Binomial(2, p), lambda k, p: scipy.stats.binom.pmf(k, 2, p)),
            (
                "Geometric",
                lambda p: D.Geometric(1 - p / 2),
                lambda k, p: scipy.stats.geom.pmf(k + 1, 1 - p / 2),
            ),
            (
                "NegativeBinomial",
                lambda p: D.NegativeBinomial(2, p / 2),
                lambda k, p: scipy.stats.nbinom.pmf(k, 2, 1 - p / 2),
            ),
            (
                "Categorical",
                lambda p: D.Categorical(pg.stack([1 - p, p], -1)),
                scipy.stats.bernoulli.pmf,
            ),
        ]
    },
    "mixture.Independent": mixed(
        lambda p: D.Independent(D.Bernoulli(pg.stack([p, p], -1)), 1),
        lambda k, p: scipy.stats.bernoulli.pmf(k, p) * p,
        lambda k: pg.stack([k, pg.ones_like(k)], -1),
    ),
    "mixture.Multinomial": mixed(
        lambda p: D.Multinomial(2, pg.stack([p, 1 - p], -1)),
        lambda k, p: scipy.stats.binom.pmf(k, 2, p),
        lambda k: pg.stack([k, 2 - k], -1),
    ),
    "Exponential.cdf": (
        lambda x, scale: D.Exponential(1 / scale).cdf(x),
        scipy.stats.expon.cdf,
        LEVELS | {"x": [0]},
    ),
    "HalfNormal.cdf": (
        lambda x, scale: D.HalfNormal(scale).cdf(x),
        scipy.stats.halfnorm.cdf,
        LEVELS | {"x": [0]},
    ),
    "Uniform.cdf": (
        lambda x, scale: D.Uniform(0, scale).cdf(x),
        scipy.stats.uniform.cdf,
        LEVELS | {"x": [0, 2]},
    ),
    "Laplace.icdf": (
        lambda x, scale: D.Laplace(0, scale).icdf(x),
        lambda x, scale: scipy.stats.laplace.ppf(x, scale=scale),
        LEVELS,
    ),
    "Normal.icdf": (
        lambda x, loc, scale: D.Normal(loc, scale).icdf(x),
        lambda x, loc, scale: scipy.stats.norm.ppf(x, loc, scale),
        LEVELS | {"loc": [0]},
    ),
    "Weibull.icdf": (
        lambda x, c, scale: D.Weibull(scale, c).icdf(x),
        lambda x, c, scale: scipy.stats.weibull_min.ppf(x, c, scale=scale),
        LEVELS | {"x": [0, 1, 1.5], "c": [0.5, 1, 2]},
    ),
    "StudentT.mean": (
        lambda df, scale: D.StudentT(df, scale, scale).mean,
        lambda df, scale: np.where(df > 1, scale, np.nan),
        {"df": [0.5, 3], "scale": [2]},
    ),
    "multinomial.pmf": (
        lambda k, p, q: stats.multinomial.pmf(weights(k, 3 - k).floor(), 3, shares(p, q)),
        lambda k, p, q: scipy.stats.multinomial.pmf(np.floor(weights(k, 3 - k)), 3, shares(p, q)),
        PAIRS | {"k": [0, 1, 2, 3]},
    ),
    "dirichlet.pdf": (
        lambda x, a: pg.vmap(lambda x, a: stats.dirichlet.pdf(x, a))(
            x[:, None], weights(a, a)[:, 1:]
        ),
        lambda x, a: scipy.stats.beta.pdf(x, a, 0.5),
        {"x": [0, 0.25], "a": SHAPE[2:]},
    ),
    "logsumexp": (
        lambda p, q: special.logsumexp([0.0, 1, 2], -1, weights(p, q)),
        lambda p, q: np.log(weights(p, q) @ np.exp([0, 1, 2])),
        {"p": [-9, 0], "q": [0, 1]},
    ),
}


@ORDERS
@pytest.mark.parametrize("name", OBJECTS)
def test_distributions_and_functions_of_vectors(name, order):
    sweep(*OBJECTS[name], order, fixed={"k"})


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("binom", "pmf"),
        ("weibull_min", "pdf"),
        ("weibull_min", "cdf"),
        pytest.param("beta", "pdf", marks=pytest.mark.extended),
        pytest.param("poisson", "logsf", marks=pytest.mark.extended),
    ],
)
def test_compiled_on_every_backend(backend, name, method):
    sweep_family(name, method, 1, wrap=pg.jit)


def test_a_branch_that_was_not_selected_adds_nothing(maybe_jit):
    def total(p):
        terms = stats.binom.pmf(1, 4, p) + stats.norm.logpdf(1, 0, p) + special.entr(p)
        return pg.where(p == 0.5, terms + stats.gamma.pdf(p, p), 0).sum()

    slopes = maybe_jit(pg.grad(total))(np.array([-1, 0, 0.5, 1, 2]))
    assert pg.isfinite(slopes).all() and (slopes != 0).tolist() == [0, 0, 1, 0, 0]


def test_saturated_logits_have_finite_gradients():
    def total(z):
        trial, sure = D.Bernoulli(logits=z), pg.sigmoid(z)
        return pg.sum(
            stats.bernoulli.logpmf([0, 1], sure)
            + D.Bernoulli(sure).log_prob([0, 1])
            + trial.entropy()
            + D.Binomial(3, logits=z).entropy()
            + D.Multinomial(3, logits=z).entropy()
            + D.kl_divergence(trial, D.Bernoulli(0.5))
        )

    assert pg.grad(total)(np.array([-800.0, 800])).tolist() == [0, 0]


def test_saturated_probabilities_keep_the_gradient_of_an_entropy():
    def total(z, given):
        chances = {"probs": pg.softmax(z, -1), "logits": z}, {"probs": pg.sigmoid(z), "logits": z}
        choice, trial = (
            D.Categorical(**{given: chances[0][given]}),
            D.Bernoulli(**{given: chances[1][given]}),
        )
        return choice.entropy() + pg.sum(trial.entropy() + D.kl_divergence(trial, D.Bernoulli(0.5)))

    z = np.array([-800.0, 40, 39, 0.3])
    np.testing.assert_allclose(
        *(pg.grad(total)(z, x).numpy() for x in ("probs", "logits")), 0, 1e-12
    )


def test_a_density_has_no_slope_at_infinity():
    for frozen in [stats.norm(), stats.t(3), stats.gamma(2)]:
        assert pg.grad(frozen.pdf)(INF) == pg.jvp(frozen.pdf, (INF,), (1.0,))[1] == 0


def test_a_vanishing_power_outweighs_a_coefficient_that_overflows():
    value, slope = pg.value_and_grad(lambda p: stats.binom.pmf(1000, 2000, p))(0.0)
    assert value == slope == 0


@pytest.mark.parametrize("dtype", [pg.float16, pg.float32])
def test_narrow_dtypes_have_the_same_slopes(dtype):
    for function, expected in [
        (lambda p: stats.bernoulli.pmf(1, p), 1),
        (lambda x: stats.weibull_min.pdf(x, 2), 2),
        (lambda x: D.Weibull(3, 1).icdf(x), 3),
    ]:
        value, slope = pg.value_and_grad(function)(pg.zeros((), dtype))
        assert value.dtype == dtype and value == 0
        assert_allclose(slope.item(), expected, 1e-6)


def test_a_mixture_uses_the_log_prob_of_a_users_class():
    class Shifted(D.Poisson):
        def log_prob(self, value):
            return super().log_prob(value - 1)

    mixture = D.MixtureSameFamily(D.Categorical([0.5, 0.5]), Shifted([2.0, 2.0]))
    assert_allclose(mixture.log_prob(1).item(), -2)
