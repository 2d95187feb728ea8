"""Jobs whose cost must grow in proportion to their size. Each returns the seconds it took."""

import time


def trace_and_compile(size):
    import plugrad as pg

    def long_function(x):
        for _ in range(size // 4):
            x = pg.sin(x) * 0.9 + x * 0.1
        return x.sum()

    x, start = pg.ones(8), time.perf_counter()
    pg.jit(pg.grad(long_function))(x)
    return time.perf_counter() - start


def backward_through_slices(size):
    import plugrad as pg

    x = pg.ones((size, 1024)).requires_grad_()
    total = sum(x[i].sum() for i in range(size))
    start = time.perf_counter()
    total.backward()
    return time.perf_counter() - start


def fill_by_element(size):
    import plugrad as pg

    x, start = pg.zeros(size), time.perf_counter()
    for i in range(size):
        x[i] = 1.0
    return time.perf_counter() - start


def build_shared_code():
    """Not a job: it pays for the imports and the C that every compiled program needs."""
    import plugrad as pg

    pg.jit(pg.grad(lambda x: (x @ x).sum()))(pg.ones((100, 100)))


JOBS = {trace_and_compile: 400, backward_through_slices: 400, fill_by_element: 10_000}
