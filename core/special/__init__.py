"""Special functions, under SciPy's names. All are differentiable to any order."""

from plugrad.ops.special import (
    digamma,
    digamma as psi,
    erf,
    erfc,
    erfinv,
    gammaln,
    log_ndtr,
    logit,
    ndtr,
    ndtri,
    xlog1py,
    xlogy,
)
from plugrad.ops.transcendental import expm1, log1p, sigmoid as expit
from plugrad.special.bessel import i0, i0e, i1, i1e, j0, j1, y0, y1
from plugrad.special.exponentials import entr, erfcx, log_expit, logsumexp
from plugrad.special.gamma_functions import beta, betaln, gamma, gammasgn, multigammaln, polygamma
from plugrad.special.incomplete import betainc, betaincc, gammainc, gammaincc

__all__ = [
    "beta",
    "betainc",
    "betaincc",
    "betaln",
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfcx",
    "erfinv",
    "expit",
    "expm1",
    "gamma",
    "gammainc",
    "gammaincc",
    "gammaln",
    "gammasgn",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "j0",
    "j1",
    "log1p",
    "log_expit",
    "log_ndtr",
    "logit",
    "logsumexp",
    "multigammaln",
    "ndtr",
    "ndtri",
    "polygamma",
    "psi",
    "xlog1py",
    "xlogy",
    "y0",
    "y1",
]
