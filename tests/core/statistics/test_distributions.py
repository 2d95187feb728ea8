"""`plugrad.distributions`, against PyTorch's classes and against its own samples."""

import contextlib
import itertools
import pickle
import types
from typing import ClassVar

import numpy as np
import pytest
from numpy.testing import assert_allclose

import plugrad as pg
from plugrad import distributions as D
from plugrad.distributions import divergence

INF = np.inf


def covariance(a, b):
    return (a[:, None] * a + b[:, None] * b) / 4 + b * (a[:, None] == a)


# Each takes a library, and two vectors of length 3 with elements between 0 and 3.
MAKERS = {
    **{
        name: lambda D, a, b, name=name: getattr(D, name)(a, b)
        for name in ["Normal", "Laplace", "Cauchy", "Gumbel", "Gamma", "Beta"]
    },
    **{
        name: lambda D, a, b, name=name: getattr(D, name)(a * b)
        for name in ["Exponential", "Chi2", "HalfNormal", "HalfCauchy", "Poisson", "Dirichlet"]
    },
    **{
        f"{name} by {key}": lambda D, a, b, name=name, key=key, count=count: getattr(D, name)(
            *count, **{key: a / (a + b) if key == "probs" else a - b}
        )
        for key in ["probs", "logits"]
        for name, count in [
            *(
                (name, [])
                for name in ["Bernoulli", "Geometric", "Categorical", "OneHotCategorical"]
            ),
            *((name, [6]) for name in ["Binomial", "NegativeBinomial", "Multinomial"]),
        ]
    },
    "LogNormal": lambda D, a, b: D.LogNormal(a, b / 4),
    "Uniform": lambda D, a, b: D.Uniform(-a, b),
    "Weibull": lambda D, a, b: D.Weibull(a, 1 + b),
    "StudentT": lambda D, a, b: D.StudentT(5 + a, a, b),
    "by covariance": lambda D, a, b: D.MultivariateNormal(a, covariance(a, b)),
    "by precision": lambda D, a, b: D.MultivariateNormal(b[:2, None] * a, None, covariance(a, b)),
    "by factors": lambda D, a, b: D.MultivariateNormal(
        a, scale_tril=b[:2, None, None] * covariance(a, b) * (a[:, None] >= a)
    ),
    "batch of Categoricals": lambda D, a, b: D.Categorical(logits=a[:2, None] * b),
    "batch of Multinomials": lambda D, a, b: D.Multinomial(900, logits=a[:2, None] * b),
    "Independent": lambda D, a, b: D.Independent(D.Normal(a[:2, None], b), 1),
    "mixture": lambda D, a, b: D.MixtureSameFamily(D.Categorical(a), D.Normal(a, b)),
    "mixture of vectors": lambda D, a, b: D.MixtureSameFamily(
        D.Categorical(logits=a[:2]), D.Independent(D.Gamma(a[:2, None], b), 1)
    ),
    "squashed": lambda D, a, b: D.TransformedDistribution(
        D.Normal(a[0], b[0]), [D.TanhTransform(), D.AffineTransform(a, -b)]
    ),
    "composed": lambda D, a, b: D.TransformedDistribution(
        D.Laplace(a, b / 3),
        D.ComposeTransform(
            [D.SigmoidTransform(), D.AffineTransform(0, b, 1), D.SoftplusTransform().inv]
        ),
    ),
}
A, B = np.array([0.4, 1.3, 2.6]), np.array([1.9, 0.7, 1.2])
C, E = np.array([0.9, 1.5, 2.9]), np.array([2.2, 0.6, 1.7])


def made(name, a=A, b=B):
    return MAKERS[name](D, pg.asarray(a), pg.asarray(b))


@pytest.fixture(scope="module")
def torch():
    torch = pytest.importorskip("torch")
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    yield torch
    torch.set_default_dtype(default)


def assert_agrees(torch, quantity, *point):
    """In value and gradient, where PyTorch has them. `quantity` takes a library and the point."""
    leaves = [torch.tensor(x, requires_grad=True) for x in point]
    try:
        expected = quantity(
            types.SimpleNamespace(D=torch.distributions, tensor=torch.tensor), *leaves
        )
    except NotImplementedError:
        return
    ours = [pg.tensor(x, requires_grad=True) for x in point]
    found = quantity(types.SimpleNamespace(D=D, tensor=pg.tensor), *ours)
    assert_allclose(found.detach().numpy(), expected.detach().numpy(), 1e-7, 1e-12, strict=True)
    if found.requires_grad and expected.requires_grad and expected.isfinite().all():
        found.sum().backward()
        try:
            expected.sum().backward()
        except NotImplementedError:
            return
        for mine, theirs in zip(ours, leaves, strict=True):
            if theirs.grad is not None and theirs.grad.isfinite().all():
                slope = 0 if mine.grad is None else mine.grad.numpy()
                assert_allclose(slope, theirs.grad.numpy(), 1e-6, 1e-7)


@pytest.mark.extended
@pytest.mark.parametrize("name", MAKERS)
def test_it_agrees_with_pytorch(torch, name):
    ours, theirs = made(name), MAKERS[name](torch.distributions, torch.tensor(A), torch.tensor(B))
    for attribute in ["batch_shape", "event_shape", "has_rsample", "has_enumerate_support"]:
        assert getattr(ours, attribute) == getattr(theirs, attribute)
    x = ours.sample((2,)).numpy()
    assert (x.shape, x.dtype) == ((y := theirs.sample((2,)).numpy()).shape, y.dtype)
    for quantity in [
        *(lambda d, _, key=key: getattr(d, key) for key in ["mean", "mode", "variance", "stddev"]),
        lambda d, tensor: d.entropy(),
        lambda d, tensor: d.enumerate_support(),
        lambda d, tensor: d.log_prob(tensor(x)),
        lambda d, tensor: d.expand((2, *d.batch_shape)).log_prob(tensor(x[0])),
        lambda d, tensor: d.cdf(tensor(x)),
        lambda d, tensor: d.icdf(tensor([0.01, 0.5, 0.8])),
    ]:
        assert_agrees(
            torch, lambda lib, a, b, f=quantity: f(MAKERS[name](lib.D, a, b), lib.tensor), A, B
        )


def has_rule(p, q):
    if "squashed" in (p, q) or "composed" in (p, q):
        return False
    p, q = made(p), made(q)
    pairs = itertools.product(type(p).__mro__, type(q).__mro__)
    return p.event_shape == q.event_shape and not divergence._rules.keys().isdisjoint(pairs)


N = 4000


def assert_mean(samples, expected):
    samples = samples.numpy()
    assert (abs(samples.mean(0) - expected.numpy()) <= 4.5 * samples.std(0) / N**0.5 + 1e-12).all()


@pytest.mark.extended
@pytest.mark.parametrize("name", MAKERS)
def test_samples_fit_the_moments_the_entropy_and_the_divergences(name):
    p = made(name)
    x = p.sample((N,))
    log_prob = p.log_prob(x)
    assert log_prob.shape == (N, *p.batch_shape) and p.support.check(x).all()
    # The score has mean 0 only if the sampler and the density are of one distribution.
    if name not in ("Uniform", "squashed", "composed"):
        score = pg.jvp(lambda a, b: made(name, a, b).log_prob(x), (A, B), (C, -E))[1]
        assert_mean(score, pg.zeros(()))
    with contextlib.suppress(NotImplementedError):
        if pg.isfinite(p.variance).all():
            assert_mean(x, p.mean)
            assert_mean((x - p.mean) ** 2, p.variance)
    with contextlib.suppress(NotImplementedError):
        assert_mean(-log_prob, p.entropy())
    for other in MAKERS:
        if has_rule(name, other):
            q = made(other, C, E + (name == "Uniform") + 3 * (other == "Gumbel"))
            spare = [1] * (len(q.batch_shape) - len(p.batch_shape))
            y = x.reshape((N, *spare, *x.shape[1:]))
            assert_mean(p.log_prob(y) - q.log_prob(y), D.kl_divergence(p, q))


@pytest.mark.extended
@pytest.mark.parametrize("name", MAKERS)
def test_divergences_agree_with_pytorch(torch, name):
    for other in filter(lambda other: has_rule(name, other), MAKERS):

        def quantity(lib, a, b, c, e, other=other):
            return lib.D.kl_divergence(MAKERS[name](lib.D, a, b), MAKERS[other](lib.D, c, e))

        assert_agrees(torch, quantity, A, B, C, E)


@pytest.mark.extended
@pytest.mark.parametrize("name", [name for name in MAKERS if made(name).has_rsample])
def test_rsample_has_the_gradient_of_the_expectation(name):
    def estimates(a, b):
        pg.random.seed(1)
        return pg.tanh(made(name, a, b).rsample((N,)))

    value, pathwise = pg.jvp(estimates, (A, B), (C, -E))
    if name in ("Gamma", "Chi2", "Beta", "Dirichlet", "StudentT"):  # rejection has jumps
        x = pg.atanh(value)
        score = pg.jvp(lambda a, b: made(name, a, b).log_prob(x), (A, B), (C, -E))[1]
        assert_mean(
            pathwise - value * (score[:, None] if name == "Dirichlet" else score), pg.zeros(())
        )
    else:
        ahead, behind = (estimates(A + h * C, B - h * E).numpy() for h in (1e-6, -1e-6))
        assert_allclose(pathwise.numpy(), (ahead - behind) / 2e-6, 1e-4, 1e-7)
    assert not pg.jvp(lambda a: made(name, a).sample((N,)), (A,), (C,))[1].any()


@pytest.mark.extended
@pytest.mark.parametrize("name", MAKERS)
def test_float32_is_kept(name):
    p = made(name, A.astype(np.float32), B.astype(np.float32))
    x = p.sample()
    assert x.dtype in (pg.float32, pg.int64) and p.log_prob(x).dtype == pg.float32


def test_python_numbers_adapt_to_the_other_operand():
    x = pg.ones(3, pg.float32)
    assert D.Normal(0, 1).log_prob(x).dtype == D.LogNormal(x, 1).log_prob(2.0).dtype == pg.float32
    divergence = lambda scale: D.kl_divergence(D.Normal(x, 2), D.Normal(0, scale)).sum()  # noqa: E731
    assert divergence(1).dtype == pg.value_and_grad(divergence)(1.0)[0].dtype == pg.float32


def test_a_distribution_can_be_pickled():
    for name in ["LogNormal", "composed", "mixture"]:
        x = made(name).sample()
        assert pg.all(pickle.loads(pickle.dumps(made(name))).log_prob(x) == made(name).log_prob(x))


def test_a_step_on_a_parameter_moves_the_distribution():
    loc = pg.zeros((), requires_grad=True)
    p = D.Normal(loc, pg.ones(2))
    optimizer = pg.optim.SGD([loc], lr=0.25)
    for _ in range(2):
        optimizer.zero_grad()
        (-p.log_prob(4.0).sum()).backward()
        optimizer.step()
    assert p.mean.tolist() == [3, 3]


def test_masked_categories_leave_gradients_finite():
    def loss(logits, mask):
        p = D.Categorical(logits=logits + mask)
        return p.entropy() + p.log_prob(0) + D.kl_divergence(p, D.Categorical(logits=2 * logits))

    assert pg.gradcheck(lambda x: loss(x, np.array([0, -INF, 0])), A, order=2)
    slope = pg.grad(lambda p: D.Categorical(p).log_prob(0))(np.array([0.5, 0, 0.5]))
    assert slope.tolist() == [1, -1, -1]


def test_extreme_logits_and_certain_outcomes():
    assert D.Bernoulli(logits=[-800.0, 800]).log_prob(1).tolist() == [-800, 0]
    assert D.Bernoulli([0.0, 1]).entropy().tolist() == [0, 0]
    assert D.kl_divergence(D.Bernoulli([0.0, 0.5]), D.Bernoulli(0.0)).tolist() == [0, INF]
    assert D.Multinomial(5, [0, 1, 0]).sample().tolist() == [0, 5, 0]
    assert D.NegativeBinomial(0, 0.5).log_prob([0, 1]).tolist() == [0, -INF]


@pytest.mark.extended
def test_samples_stay_where_the_density_is_finite():
    tiny, one = pg.full(500, 1e-3, pg.float32), pg.ones(500, pg.float32)
    saturated = D.TransformedDistribution(D.Normal(30 * one, 1), D.TanhTransform(cache_size=1))
    for p in [
        D.Gamma(tiny, 1),
        D.Beta(tiny, tiny),
        D.Dirichlet(tiny),
        D.Uniform(one, 1 + 1e-6),
        saturated,
    ]:
        assert (
            pg.isfinite(p.log_prob(p.sample())).all() and pg.isfinite(p.log_prob(p.rsample())).all()
        )


def test_validation_can_be_turned_off():
    assert_allclose(D.Bernoulli(0.5, validate_args=False).log_prob(0.3).item(), np.log(0.5))
    D.Distribution.set_default_validate_args(False)
    try:
        assert D.Exponential(1).log_prob(-1).item() == -INF
    finally:
        D.Distribution.set_default_validate_args(True)


def test_a_users_class_and_divergence():
    class Shifted(D.Normal):
        pass

    assert D.kl_divergence(Shifted(1, 1), D.Normal(0, 1)).item() == 0.5
    D.register_kl(Shifted, D.Normal)(lambda p, q: p.loc)
    assert D.kl_divergence(Shifted(1, 1), D.Normal(0, 1)).item() == 1

    class Point(D.Distribution):
        arg_constraints: ClassVar = {"place": D.constraints.positive}

        def __init__(self, place):
            self.place = place
            super().__init__(place.shape)

    with pytest.raises(ValueError, match="Point: place must be positive"):
        Point(pg.zeros(2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: D.Normal(0, -1), "Normal: scale must be positive"),
        (lambda: D.Normal(np.nan, 1), "loc must be a real number"),
        (lambda: D.Normal(A, B[:2]), "broadcast"),
        (lambda: D.Uniform(1, 1), "high - low must be positive"),
        (lambda: D.Bernoulli(), "exactly one of probs, logits"),
        (lambda: D.Bernoulli(0.5).log_prob(2), "the value must be 0 or 1"),
        (lambda: D.Poisson(1).log_prob(0.5), "whole number"),
        (lambda: D.Categorical(0.5), "at least 1 axes"),
        (lambda: D.Categorical([0, 0]), "not all 0"),
        (lambda: D.Categorical(A).log_prob(-1), "between 0 and 2"),
        (lambda: D.Dirichlet(A).log_prob(A), "sum to 1"),
        (lambda: D.Dirichlet(A).log_prob([1.0]), "shape of an event"),
        (lambda: D.MultivariateNormal(A, np.eye(2)), "lengths of events differ"),
        (lambda: D.MultivariateNormal(A, -np.eye(3)), "positive definite"),
        (lambda: D.MultivariateNormal(A, scale_tril=np.ones((3, 3))), "lower triangular"),
        (lambda: D.Normal(A, 1).expand((1,)), "cannot grow"),
        (lambda: D.Independent(D.Normal(A, 1), 2), "cannot take 2 axes"),
        (lambda: D.Poisson(1).rsample(), "Poisson has no rsample"),
        (
            lambda: D.kl_divergence(D.Poisson(1), D.Normal(0, 1)),
            "no formula for Poisson and Normal",
        ),
        (lambda: D.kl_divergence(made("squashed"), made("LogNormal")), "different transforms"),
        (lambda: D.kl_divergence(D.Binomial(2, 0.5), D.Binomial(3, 0.5)), "differ in total_count"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((ValueError, NotImplementedError), match=message):
        call()
