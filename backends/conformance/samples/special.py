"""The special functions."""

import numpy as np
import scipy.special

from plugrad.backends.conformance.table import Case, Draw, Row
from plugrad.ops import special

draw = Draw()
LINE = np.array([-np.inf, -30.0, 0.0, 30.0, np.inf, np.nan])
UNIT = np.array([-2.0, -1.0, 0.0, 0.5, 1.0, 2.0, np.nan])
POLES = np.array([-2.5, -1.0, 0.0, 100.0, np.inf, np.nan])

ROWS = [
    *(
        Row(
            op.name,
            getattr(scipy.special, op.name),
            cases=[Case(draw.uniform(low, high, 2, 3))],
            edges=[Case(edges), Case(np.zeros((0, 2)))],
        )
        for op, low, high, edges in [
            (special.erf, -2, 2, LINE),
            (special.erfc, -2, 2, LINE),
            (special.ndtr, -2, 2, LINE),
            (special.log_ndtr, -3, 2, LINE),
            (special.erfinv, -0.8, 0.8, UNIT),
            (special.ndtri, 0.1, 0.9, UNIT),
            (special.logit, 0.1, 0.9, UNIT),
            (special.gammaln, 2.5, 6, POLES),
            (special.digamma, 2, 6, POLES),
        ]
    ),
    Row(
        "polygamma",
        lambda x, order: scipy.special.polygamma(order, x).astype(x.dtype),
        cases=[Case(draw.uniform(1, 4, 2, 3), order=1)],
        edges=[Case([-1.5, 0.2, 100.0], order=2)],
    ),
    *(
        Row(
            name,
            getattr(scipy.special, name),
            cases=[Case(draw.normal(2, 3), draw.uniform(0.5, 3, 3))],
            edges=[Case([[0.0], [2.0]], [-1.0, 0.0, np.inf, np.nan])],
        )
        for name in ("xlogy", "xlog1py")
    ),
]
