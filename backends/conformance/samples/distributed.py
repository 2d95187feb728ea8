"""The collectives, on one rank: a backend only has to carry their data to the host and back."""

import numpy as np

from plugrad.backends.conformance.table import Case, Draw, Row
from plugrad.optim import distributed

draw = Draw()
EDGES = [Case(2.0), Case(np.zeros((0, 2))), Case([1, -2])]

ROWS = [
    Row(call.__name__, reference, [Case(draw.normal(2, 3))], EDGES, call=call)
    for call, reference in [
        (distributed.all_reduce, lambda x: x),
        (distributed.all_gather, lambda x: x[None]),
        (distributed.broadcast, lambda x: x),
    ]
]
