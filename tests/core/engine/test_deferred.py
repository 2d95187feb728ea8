"""A large random fill is drawn when it is first read, and nothing but memory can tell."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest

import plugrad as pg
from plugrad import _internal, nn, optim

SHAPE = (257, 259)


def filled_and_drawn(distribution="normal", dtype=pg.float32):
    """A fill, the array that a plain draw gives in its place, and their two generators."""
    late, prompt = pg.random.Generator(3), pg.random.Generator(3)
    filled = getattr(pg.empty(SHAPE, dtype), f"{distribution}_")(1.0, 2.0, generator=late)
    drawn = getattr(prompt, distribution)(1.0, 2.0, SHAPE, dtype=dtype)
    return filled, drawn.numpy(), late, prompt


@pytest.mark.parametrize("dtype", [pg.bfloat16, pg.float32, pg.float64])
@pytest.mark.parametrize("distribution", ["normal", "uniform"])
def test_a_fill_keeps_its_place_in_the_stream(distribution, dtype):
    filled, drawn, late, prompt = filled_and_drawn(distribution, dtype)
    assert late.uniform().item() == prompt.uniform().item()
    late.seed(4)
    np.testing.assert_array_equal(filled.numpy(), drawn, strict=True)


@pytest.mark.parametrize(
    "read",
    [
        lambda x: pg.jit(lambda: x + 0)(),
        pg.jit(lambda x: x + 0),
        pg.vmap(lambda row: row + 0),
        lambda x: pg.grad(lambda y: (x * y).sum())(pg.ones_like(x)),
        lambda x: pg.vmap(lambda _: x + 0)(pg.ones(1))[0],
        lambda x: pg.cond(pg.tensor(True), lambda: x, lambda: -x),
        lambda x: pickle.loads(pickle.dumps(x)),
        copy.deepcopy,
    ],
)
def test_the_first_read_may_come_from_anywhere(backend, read):
    filled, drawn, *_ = filled_and_drawn()
    np.testing.assert_array_equal(read(filled).numpy(), drawn)
    np.testing.assert_array_equal(filled.numpy(), drawn)


def test_a_write_does_not_reach_a_conversion_that_is_still_to_come():
    filled, drawn, *_ = filled_and_drawn()
    doubled = _internal.lazily(lambda x: 2 * x, filled)
    filled[0] = 0
    np.testing.assert_array_equal(doubled.numpy(), 2 * drawn)


def test_bad_parameters_are_refused_at_once():
    with pytest.raises(TypeError, match="int64"):
        pg.empty(SHAPE, pg.int64).normal_()


def test_a_jitted_step_trains_a_table_that_was_never_read():
    pg.random.seed(0)
    expected = pg.random.normal(size=SHAPE, dtype=pg.float32).numpy().astype(np.float64)
    expected[2] = 0
    expected[5] -= 1
    pg.random.seed(0)
    table = nn.Embedding(*SHAPE, padding_idx=2).double()
    optimizer = optim.SGD(table.parameters(), lr=1.0)

    @pg.jit
    def step():
        table(pg.tensor([2, 5])).sum().backward()
        optimizer.step()

    step()
    np.testing.assert_array_equal(table.weight.numpy(), expected)


@pytest.mark.parametrize(
    ("stored", "used"), [(pg.float32, pg.float32), (pg.bfloat16, pg.float32), (pg.bfloat16,) * 2]
)
def test_loading_a_model_holds_its_weights_once(tmp_path, stored, used):
    def new_model():
        layers = (nn.Linear(512, 512) for _ in range(15))
        return nn.Sequential(nn.Embedding(512, 512, padding_idx=0), *layers)

    rng, path = np.random.default_rng(0), tmp_path / "model.safetensors"
    saved = {
        name: pg.tensor(rng.random(x.shape), stored) for name, x in new_model().named_parameters()
    }
    pg.save(saved, path)
    tracemalloc.start()
    try:
        model = new_model().to(used)
        model.load_state_dict(pg.load(path, dtype=used))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1.25 * sum(x.numpy().nbytes for x in model.parameters())

    path.write_bytes(b"")  # the model owes nothing to the file
    for name, x in model.named_parameters():
        np.testing.assert_array_equal(x.numpy(), saved[name].numpy().astype(used), strict=True)
