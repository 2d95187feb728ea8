"""Loops and branches for the compiler's random programs, and the same in plain Python."""

import plugrad as pg
from tests.fuzz.compiled_steps import written


class Compiled:
    scan = staticmethod(pg.scan)
    cond = staticmethod(pg.cond)
    while_loop = staticmethod(pg.while_loop)


class InPython:
    @staticmethod
    def scan(f, carry, xs, reverse=False, checkpoint=False):
        order, rows = -1 if reverse else 1, []
        for x in list(xs)[::order]:
            carry, row = f(carry, x)
            rows.append(row)
        return carry, None if row is None else pg.stack(rows[::order])

    @staticmethod
    def cond(pred, if_true, if_false, *operands):
        return (if_true if pred else if_false)(*operands)

    @staticmethod
    def while_loop(going, step, state, max_steps=None):
        while going(state):
            state = step(state)
        return state


# Each takes the flow of control, the choices of a step, and a random function that keeps shapes.


def over_rows(flow, d, f):
    if d.x.ndim < 2 or d.size > 17:
        return repeated(flow, d, f)
    xs = pg.moveaxis(d.x, d.axis, 0)

    def step(carry, row):
        new = f(pg.where(pg.arange(row.shape[-1]) % 2 == 0, carry, row))
        return new, [carry, new, row, f(row)][choice]

    choice, options = d.rng.randrange(4), {"checkpoint": d.one_of(False, False, 2)}
    last, ys = flow.scan(step, xs[0], xs, reverse=d.one_of(False, True), **options)
    return pg.concat([ys, last[None]])


def repeated(flow, d, f):
    """Carries that trade places, stay as they are, or are the same array."""
    step = d.one_of(
        lambda a, b: (b, f(a)),
        lambda a, b: (b, a),
        lambda a, b: (a, f(b)),
        lambda a, b: (f(b),) * 2,
        lambda a, b: (pg.flip(a), a),
        lambda a, b: (d.y, f(a)),
    )
    pair, _ = flow.scan(lambda s, _: (step(*s), None), (d.x, d.y), pg.arange(d.one_of(1, 2, 3)))
    return pg.stack(pair, axis=-1) if d.x.ndim < 3 else pair[1]


def filled(flow, d, f):
    """Reads and writes at a traced position, with old values still in use."""
    style, head = d.rng.randrange(4), d.along(slice(1))

    def step(x, i):
        def write(x):
            return written(x, d.along(i), f(x[d.along(-1 - i)][None])[0])

        old = x[head]
        new = flow.cond(i % 2 == 0, write, lambda x: x, x) if style == 0 else write(x)
        if style == 1:
            new = written(new, d.along(slice(-1, None)), old)
        return new, x if style == 2 and x.size < 2000 else old

    last, seen = flow.scan(step, d.x, d.indices(3))
    return d.one_of(last, last, seen.flatten(0, 1))


def counted(flow, d, f):
    stop, bound = pg.asarray(d.one_of(0, 1, 3)), d.one_of(None, 3, 50)

    def step(state):
        return state[0] + 1, f(state[1])

    return flow.while_loop(lambda state: state[0] < stop, step, (0, d.x), max_steps=bound)[1]


def branched(flow, d, f):
    other = d.one_of(lambda x: x, lambda x: d.y, pg.flip)
    return flow.cond(pg.asarray(d.one_of(False, True)), f, other, d.x)


def mapped(flow, d, f):
    """Examples that take different numbers of steps."""
    if d.x.ndim < 2 or d.x.shape[0] > 9:
        return branched(flow, d, f)
    stops, bound = d.stops(), d.one_of(None, 4)

    def run(x, stop):
        def step(state):
            return state[0] + 1, flow.cond(stop == 1, pg.flip, f, state[1])

        return flow.while_loop(lambda state: state[0] < stop, step, (0, x), max_steps=bound)[1]

    return pg.vmap(run)(d.x, stops) if flow is Compiled else pg.stack(list(map(run, d.x, stops)))


REGIONS = [over_rows, over_rows, repeated, filled, filled, counted, branched, mapped]
