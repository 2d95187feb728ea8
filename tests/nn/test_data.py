import itertools
import pickle
import warnings

import numpy as np
import pytest

import plugrad as pg
from plugrad.nn.data import DataLoader, TensorDataset


def batches(loader):
    return [batch.tolist() for batch in loader]


def forever(loader):
    while True:
        yield from (batch.tolist() for batch in loader)


@pytest.mark.parametrize("drop_last", [False, True])
def test_batches_in_order(drop_last):
    loader = DataLoader(np.arange(5), 2, drop_last=drop_last)
    expected = [[0, 1], [2, 3], [4]][: 3 - drop_last]
    assert (batches(loader), len(loader), loader.epoch) == (expected, len(expected), 1)


def test_each_epoch_is_a_new_seeded_permutation():
    loader, twin, other = (DataLoader(np.arange(20), 20, True, seed=s) for s in (1, 1, 2))
    (first,), (second,) = batches(loader), batches(loader)
    assert sorted(first) == sorted(second) == list(range(20))
    assert batches(twin) == [first] != batches(other)
    assert first != second


def shuffled(**options):
    return DataLoader(np.arange(12), 6, shuffle=True, **options)


def test_a_new_loader_draws_a_new_order_that_the_seed_repeats(backend):
    def epochs(seed):
        loaders = [shuffled() for _ in range(3)]
        pg.manual_seed(seed)  # as in PyTorch, this may come after the loader is made
        return [str(batches(loader)) for loader in loaders]

    assert epochs(1) == epochs(1)
    assert len({*epochs(1), *epochs(2)}) == 6


def test_a_loader_made_in_a_jitted_function_draws_at_each_call(maybe_jit):
    pg.manual_seed(1)
    expected = [batches(shuffled())[0] for _ in range(3)]
    pg.manual_seed(1)
    first = maybe_jit(lambda: next(iter(shuffled())))
    with warnings.catch_warnings(action="ignore"):  # that it runs uncompiled
        assert [first().tolist() for _ in range(3)] == expected


def test_only_a_loader_that_lacks_a_seed_moves_the_stream():
    pg.manual_seed(1)
    batches(shuffled(seed=0)), batches(DataLoader(np.arange(3)))
    assert pg.rand(1).item() == pg.random.Generator(1).random().item()


@pytest.mark.parametrize("taken", range(4))
def test_a_drawn_order_resumes_with_or_without_the_generator(taken):
    generator, loader = pg.manual_seed(1), shuffled()
    stream = forever(loader)
    list(itertools.islice(stream, taken))
    position, state = generator.state_dict(), loader.state_dict()
    expected, draw = list(itertools.islice(stream, 5)), pg.rand(1).item()
    for has_generator in (False, True):
        if has_generator:
            generator.load_state_dict(position)
        (loader := shuffled()).load_state_dict(state)
        assert list(itertools.islice(forever(loader), 5)) == expected
        assert (pg.rand(1).item() == draw) == has_generator


def test_ranks_without_mpi_agree_on_new_orders_whatever_their_seeds():
    def epochs(rank):
        pg.manual_seed(rank)
        return [np.ravel(batches(shuffled(rank=rank, world_size=2))).tolist() for _ in range(2)]

    left, right = epochs(0), epochs(1)
    assert [sorted(a + b) for a, b in zip(left, right, strict=True)] == [list(range(12))] * 2
    assert left[0] != left[1]


def test_released_state_and_pickles_resume():
    second_half = [[9, 8, 6, 2, 0, 3]]  # as 0.1.0 has it
    (loader := shuffled()).load_state_dict({"epoch": 1, "position": 6, "seed": 0, "examples": 12})
    assert batches(loader) == second_half
    loader = shuffled()
    vars(loader).update(seed=0, epoch=1, _position=6, _resuming=True)
    del loader._owes_draw
    assert batches(pickle.loads(pickle.dumps(loader))) == second_half


def test_leaving_a_loop_early_ends_the_epoch():
    loader = DataLoader(np.arange(6), 2)
    next(iter(loader))
    assert batches(loader) == [[0, 1], [2, 3], [4, 5]]


def test_arrays_and_examples_become_tensors(backend):
    x, y = np.arange(6, dtype="f4").reshape(3, 2), pg.arange(3)
    examples = [{"pair": (x[i], y[i]), "n": i, "name": str(i)} for i in range(3)]
    (whole,), (collated,) = DataLoader(TensorDataset(x, y), 3), DataLoader(examples, 3)
    for inputs, labels in (whole, collated["pair"]):
        assert (inputs.backend, inputs.dtype, inputs.tolist()) == (backend, x.dtype, x.tolist())
        assert labels.tolist() == [0, 1, 2]
    assert (collated["n"].tolist(), collated["name"]) == ([0, 1, 2], ["0", "1", "2"])
    assert list(DataLoader("abc", 2, collate_fn="".join)) == ["ab", "c"]


def test_pytorch_data_sets_and_loaders_work():
    torch = pytest.importorskip("torch")
    dataset = torch.utils.data.TensorDataset(torch.arange(6.0).reshape(3, 2))
    for loader in (DataLoader(dataset, 3), torch.utils.data.DataLoader(dataset, 3)):
        ((x,),) = loader
        total = pg.ones(3, pg.float32) @ x
        assert (total.tolist(), total.dtype) == ([6, 9], pg.float32)


@pytest.mark.parametrize("taken", range(5))
@pytest.mark.parametrize("drop_last", [False, True])
def test_resuming_on_more_ranks_continues_the_same_batches(taken, drop_last):
    def make(**options):
        return DataLoader(np.arange(10), 4, True, drop_last=drop_last, **options)

    loader, ranks = make(seed=7), [make(rank=rank, world_size=2) for rank in range(2)]
    stream = forever(loader)
    list(itertools.islice(stream, taken))
    for rank in ranks:
        rank.load_state_dict(loader.state_dict())
    for whole, left, right in itertools.islice(zip(stream, *map(forever, ranks), strict=True), 7):
        assert left + right == whole


@pytest.mark.parametrize("examples", [1, 8, 9, 10, 11])
def test_ranks_take_equally_many_batches_whose_weighted_mean_is_exact(examples):
    data = np.arange(examples) ** 2.0
    ranks = [DataLoader(data, 4, rank=rank, world_size=3) for rank in range(3)]
    means = [[loader.weight * batch.mean().item() for batch in loader] for loader in ranks]
    np.testing.assert_allclose(np.mean(means, 0), [x.mean().item() for x in DataLoader(data, 4)])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: TensorDataset([1, 2], [1]), "one length"),
        (lambda: DataLoader(iter([1])), "no len"),
        (lambda: DataLoader((np.ones(3), np.ones(3))), "TensorDataset"),
        (lambda: DataLoader([1], 0), "at least 1"),
        (lambda: DataLoader([1], 4, rank=2, world_size=2), "no rank 2"),
        (lambda: list(DataLoader([np.ones(1), np.ones(2)], 2)), "collate_fn"),
        (lambda: DataLoader([1]).load_state_dict(DataLoader([1, 2]).state_dict()), "2 examples"),
    ],
)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()
