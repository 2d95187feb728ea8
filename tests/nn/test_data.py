import itertools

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
