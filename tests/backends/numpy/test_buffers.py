"""Memory is reused, and overwritten, only where nothing else can see it."""

import tracemalloc

import pytest

import plugrad as pg


def test_kept_results_and_their_views_are_never_reused():
    double = pg.jit(lambda x: x * 2 + 1)
    kept = [double(pg.full(4, float(n)))[:: 1 + n % 2] for n in range(8)]
    assert [x.tolist()[0] for x in kept] == [2 * n + 1 for n in range(8)]


def test_large_eager_results_are_reused_only_once_dropped():
    x = pg.ones(50_000, pg.float32)
    kept = [(x * n)[:: 1 + n % 2] for n in range(4)] + [pg.softmax(x * n)[1:] for n in range(2)]
    for _ in range(3):
        pg.softmax(x * 9)
    assert [y[-1].item() for y in kept] == pytest.approx([0, 1, 2, 3, 2e-5, 2e-5])


def test_a_jitted_step_writes_its_cache_in_place():
    cache, position = pg.zeros((2, 4, 4000, 16)), pg.zeros((), pg.int64)

    @pg.jit
    def step(v, skip):
        cache[:, :, position + skip] = v
        position.add_(1)
        return cache[0, 0, :4, 0] * 1

    before = cache.clone()
    step(1.0, pg.tensor(0)), step(2.0, pg.tensor(0))
    tracemalloc.start()
    assert step(3.0, pg.tensor(0)).tolist() == [1, 2, 3, 0]
    assert tracemalloc.get_traced_memory()[1] < cache.nbytes / 10
    tracemalloc.stop()
    kept = cache.clone()
    with pytest.raises(IndexError):
        step(4.0, pg.tensor(4000))
    assert step(5.0, pg.tensor(0)).tolist() == [1, 2, 3, 5]
    assert [x.sum().item() / 128 for x in (before, kept, cache)] == [0, 6, 11]


def test_a_weight_that_was_loaded_transposed_is_not_copied_at_each_call():
    layer, stored = pg.nn.Linear(500, 400, bias=False), pg.arange(200_000.0).reshape(500, 400)
    layer.load_state_dict({"weight": stored.astype(pg.float32).T})
    first_column, x = pg.jit(pg.no_grad(layer)), pg.eye(1, 500, dtype=pg.float32)
    first_column(x)
    tracemalloc.start()
    assert first_column(x).tolist() == [list(range(400))]
    assert tracemalloc.get_traced_memory()[1] < layer.weight.nbytes / 10
    tracemalloc.stop()
    assert layer.weight.is_leaf and layer.weight.requires_grad


def test_traces_share_their_memory():
    state = [pg.ones(250_000) for _ in range(4)]

    @pg.jit
    def step(x):
        for part in state:
            part.mul_(x.mean())

    tracemalloc.start()
    for length in range(1, 9):
        for _ in range(3):
            step(pg.ones(length))
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 3 * sum(part.nbytes for part in state)


def test_a_broadcast_tensor_stays_small_when_jit_closes_over_it():
    table = pg.broadcast_to(pg.arange(1000.0), (2000, 1000))
    last = pg.jit(lambda i: table[i, -1] * 2 + 1)
    tracemalloc.start()
    assert last(pg.tensor(3)).item() == 1999
    assert tracemalloc.get_traced_memory()[0] < table.nbytes / 2
    tracemalloc.stop()
