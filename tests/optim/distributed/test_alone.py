"""What can be checked without a launcher."""

import pytest

import plugrad as pg
from plugrad import optim
from plugrad.optim import distributed as dist
from plugrad.optim.distributed import buckets
from plugrad.optim.distributed.cores import share_of


def test_a_plain_process_is_the_only_rank(backend, maybe_jit):
    assert (dist.rank(), dist.world_size()) == (0, 1)
    x = pg.ones(2, requires_grad=True)
    opt = dist.DataParallel(optim.SGD([x], lr=0.25))

    @maybe_jit
    def step():
        dist.all_reduce(x * x).sum().backward()
        opt.step()
        dist.barrier()

    step()
    assert x.tolist() == [0.5, 0.5]


def test_bad_arguments():
    with pytest.raises(ValueError, match="op must be"):
        dist.all_reduce(1.0, "median")
    with pytest.raises(ValueError, match="no rank 1 in a job of 1"):
        dist.broadcast(1.0, src=1)
    with pytest.raises(TypeError, match="wraps an optimizer, not a list"):
        dist.DataParallel([pg.ones(1)])


def test_tensors_travel_in_few_buffers_of_one_dtype(monkeypatch):
    monkeypatch.setattr(buckets, "BUCKET_BYTES", 64)
    tensors = [pg.full((2, 2), i, pg.float32 if i % 2 else pg.float64) for i in range(6)]
    sent = []
    results = buckets.in_buckets(lambda x: sent.append((x.size, x.dtype)) or -x, tensors)
    assert sent == [(8, pg.float64), (4, pg.float64), (12, pg.float32)]
    assert [x.tolist() for x in results] == [(-x).tolist() for x in tensors]


@pytest.mark.parametrize(
    ("allowed", "shares"),
    [
        ([[0, 1, 2, 3, 4]] * 2, [[0, 1], [2, 3]]),
        ([[0, 1], [2, 3], [0, 1]], [[0], [2, 3], [1]]),
        ([[0, 1]] * 3, [[], [], []]),
    ],
)
def test_ranks_share_out_the_cores(allowed, shares):
    assert [share_of(allowed, index) for index in range(len(allowed))] == shares
