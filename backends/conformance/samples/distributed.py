"""The collectives, on one rank: a backend only has to carry their data to the host and back."""

import numpy as np

from plugrad.backends.conformance.table import Case, Draw, Row
from plugrad.optim import distributed
from plugrad.optim.distributed.overlap import overlapped_means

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
ROWS += [
    Row(
        half,  # neither is of use without the other
        lambda x: x,
        [Case(draw.normal(2, 3))],
        EDGES[:2],
        call=lambda x: overlapped_means([x]),
        order=0,
        maps=False,
    )
    for half in ("start_sum", "finish_sum")
]
