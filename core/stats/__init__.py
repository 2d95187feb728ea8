"""Probability distributions, with the names and arguments of `scipy.stats`.

Every method is differentiable in the parameters, and in a continuous point.

>>> from plugrad import stats
>>> round(pg.grad(stats.gamma.logsf, 1)(1000.0, 2.0).item(), 6)  # by the shape, far in the tail
6.485971
"""

from plugrad.stats import continuous, discrete, multivariate
from plugrad.stats.families import ContinuousFamily, Densities, DiscreteFamily, Masses

__all__ = [
    "bernoulli",
    "beta",
    "binom",
    "cauchy",
    "chi2",
    "dirichlet",
    "expon",
    "gamma",
    "laplace",
    "logistic",
    "lognorm",
    "multinomial",
    "multivariate_normal",
    "nbinom",
    "norm",
    "poisson",
    "t",
    "uniform",
    "weibull_min",
]

beta = ContinuousFamily(continuous.Beta)
cauchy = ContinuousFamily(continuous.Cauchy)
chi2 = ContinuousFamily(continuous.Chi2)
expon = ContinuousFamily(continuous.Expon)
gamma = ContinuousFamily(continuous.Gamma)
laplace = ContinuousFamily(continuous.Laplace)
logistic = ContinuousFamily(continuous.Logistic)
lognorm = ContinuousFamily(continuous.Lognorm)
norm = ContinuousFamily(continuous.Norm)
t = ContinuousFamily(continuous.T)
uniform = ContinuousFamily(continuous.Uniform)
weibull_min = ContinuousFamily(continuous.WeibullMin)

bernoulli = DiscreteFamily(discrete.Bernoulli)
binom = DiscreteFamily(discrete.Binom)
nbinom = DiscreteFamily(discrete.Nbinom)
poisson = DiscreteFamily(discrete.Poisson)

dirichlet = Densities(multivariate.Dirichlet)
multinomial = Masses(multivariate.Multinomial)
multivariate_normal = Densities(multivariate.MultivariateNormal)
