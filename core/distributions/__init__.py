"""Distributions to sample from and score, with the classes of `torch.distributions`."""

from plugrad.distributions import constraints
from plugrad.distributions.categories import Categorical, Multinomial, OneHotCategorical
from plugrad.distributions.composite import (
    Independent,
    LogNormal,
    MixtureSameFamily,
    TransformedDistribution,
)
from plugrad.distributions.counts import Bernoulli, Binomial, Geometric, NegativeBinomial, Poisson
from plugrad.distributions.distribution import Distribution
from plugrad.distributions.divergence import kl_divergence, register_kl
from plugrad.distributions.gaussian import MultivariateNormal
from plugrad.distributions.half_line import (
    Chi2,
    Exponential,
    Gamma,
    HalfCauchy,
    HalfNormal,
    Weibull,
)
from plugrad.distributions.real_line import Cauchy, Gumbel, Laplace, Normal, StudentT, Uniform
from plugrad.distributions.simplex import Beta, Dirichlet
from plugrad.distributions.transforms import (
    AffineTransform,
    ComposeTransform,
    ExpTransform,
    SigmoidTransform,
    SoftplusTransform,
    TanhTransform,
    Transform,
)

__all__ = [
    "AffineTransform",
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Cauchy",
    "Chi2",
    "ComposeTransform",
    "Dirichlet",
    "Distribution",
    "ExpTransform",
    "Exponential",
    "Gamma",
    "Geometric",
    "Gumbel",
    "HalfCauchy",
    "HalfNormal",
    "Independent",
    "Laplace",
    "LogNormal",
    "MixtureSameFamily",
    "Multinomial",
    "MultivariateNormal",
    "NegativeBinomial",
    "Normal",
    "OneHotCategorical",
    "Poisson",
    "SigmoidTransform",
    "SoftplusTransform",
    "StudentT",
    "TanhTransform",
    "Transform",
    "TransformedDistribution",
    "Uniform",
    "Weibull",
    "constraints",
    "kl_divergence",
    "register_kl",
]
