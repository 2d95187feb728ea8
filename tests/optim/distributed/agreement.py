"""Run by every rank: each check compares the job with one process that has the whole batch."""

import contextlib
import functools
import itertools
import os
import subprocess
import sys

import numpy as np
import pytest
import threadpoolctl

import plugrad as pg
import plugrad.nn.functional as F
from plugrad import nn, optim
from plugrad._internal import usable_cores
from plugrad.nn.data import DataLoader, TensorDataset
from plugrad.optim import distributed as dist, modules as m

RANK, SIZE = dist.rank(), dist.world_size()
rng = np.random.default_rng(0)
X, Y = rng.normal(size=(13, 3)), rng.normal(size=(13, 2))
OWN, ALL = slice(RANK, 12, SIZE), slice(12)


def eager(function):
    return function


WRAPS = [eager, pg.jit] if pg.get_backend() == "numpy" else [pg.jit]  # eager jax compiles each op


def assert_close(actual, expected, tolerance=1e-11):
    pg.tree_map(
        lambda a, b: np.testing.assert_allclose(a.tolist(), b.tolist(), tolerance, tolerance),
        actual,
        expected,
    )


def network(seed):
    backend = pg.get_backend()
    with pg.use_backend("numpy"):
        pg.random.seed(seed)
        model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))
    return model.to(pg.float64).to(backend)


def is_the_same_on_every_rank(tensor):
    return (dist.all_gather(tensor.detach()).numpy() == tensor.detach().numpy()).all()


def matches_one_process(train, wrap=eager):
    """`train(seed, share, rows, wrap)` returns its state. Only rank 0's seed may matter."""
    shared = train(RANK, dist.DataParallel, OWN, wrap)
    with pg.use_backend("numpy"):
        assert_close(shared, train(0, lambda optimizer, **_: optimizer, ALL, eager))
        assert all(map(is_the_same_on_every_rank, shared.values()))


def collectives():
    numbers = np.arange(1.0, SIZE + 1)

    def run(x):
        reduced = [dist.all_reduce(x, op) for op in ("sum", "mean", "max", "min")]
        return [*reduced, dist.all_gather(x), dist.broadcast(x, 1)]

    x, weight = pg.tensor(numbers[RANK]), float(numbers[RANK])
    expected = [numbers.sum(), numbers.mean(), numbers.max(), numbers.min(), numbers, numbers[1]]
    slopes = numbers.sum() * np.array([1, 1 / SIZE, RANK == SIZE - 1, RANK == 0, 1, RANK == 1])

    def everything(x):
        grads = [pg.grad(lambda x, i=i: weight * run(x)[i].sum())(x) for i in range(6)]
        return run(x), pg.jvp(run, (x,), (x,))[1], pg.stack(grads)

    for wrap in WRAPS:
        assert_close(wrap(everything)(x), (expected, expected, slopes))


def collectives_under_more_transforms_and_dtypes():
    numbers, x = np.arange(1.0, SIZE + 1), pg.tensor(RANK + 1.0)
    curvature = pg.grad(pg.grad(lambda x: dist.all_reduce(x) ** 2))(x)
    assert curvature.item() == 2 * SIZE**2
    assert_close(pg.vmap(dist.all_gather)(x * pg.ones(5)), np.tile(numbers, (5, 1)))
    for dtype in (pg.bool, pg.int8, pg.int64, pg.float16, pg.bfloat16, pg.complex64):
        ones = pg.ones((2, 1), dtype)
        assert dist.all_reduce(ones).tolist() == [[SIZE]] * 2
        assert dist.broadcast(ones).dtype == dist.all_gather(ones).dtype == dtype


def collectives_in_a_loop():
    def body(total, x):
        return total + dist.all_reduce(x), None

    total = pg.jit(lambda xs: pg.scan(body, pg.zeros(()), xs)[0])(pg.ones(3))
    assert total.item() == 3 * SIZE


def accumulation_clipping_and_a_schedule():
    def train(seed, share, rows, wrap):
        model = network(seed)
        opt = share(optim.AdamW(model.parameters(), lr=0.1))
        schedule = optim.lr_scheduler.ExponentialLR(opt, 0.5)

        @wrap
        def step(x, y):
            opt.zero_grad()
            for half in (0, 1):
                F.mse_loss(model(x.reshape(2, -1, 3)[half]), y.reshape(2, -1, 2)[half]).backward()
            with getattr(opt, "averaged_gradients", contextlib.nullcontext)():
                optim.clip_grad_norm_(model.parameters(), 0.5)
                opt.step()

        for _ in range(3):
            step(pg.tensor(X[rows]), pg.tensor(Y[rows]))
            schedule.step()
        return model.state_dict()

    for wrap in WRAPS:
        matches_one_process(train, wrap)


def missing_gradients():
    """One parameter is used by rank 1 only, and in the second step by nobody. One is never used."""

    def train(how, seed, share, rows, wrap):
        always, rare, never = (pg.full(2, seed + 1.0, requires_grad=True) for _ in range(3))
        opt = share(optim.AdamW([always, rare, never], lr=0.1, weight_decay=0.5))

        @wrap
        def step(uses_rare):
            def loss():
                extra = (rare**2).sum() * (SIZE if rows is OWN else 1) if uses_rare else 0
                return (always**2).sum() + extra

            def closure():
                opt.zero_grad()
                (value := loss()).backward()
                return value

            if how == "minimize":
                opt.minimize(loss, steps=2)
            elif how == "closure":
                opt.step(closure)
            else:
                closure()
                opt.step()

        for is_used in (True, False, True):
            step(is_used and (rows is ALL or RANK == 1))
        return {"always": always, "rare": rare, "never": never}

    for how, wrap in itertools.product(["step", "closure", "minimize"], WRAPS):
        matches_one_process(functools.partial(train, how), wrap)


def loaders_share_the_order_of_rank_0():
    def epochs(seed, **place):
        pg.random.seed(seed)
        loaders = [DataLoader(np.arange(12), 12, shuffle=True, **place) for _ in range(2)]
        if RANK == 1:
            loaders[0].state_dict()  # which is no collective call
        return [batch for loader in loaders for batch in loader]

    shared = [dist.all_gather(x).ravel().tolist() for x in epochs(RANK, rank=RANK, world_size=SIZE)]
    assert shared == [x.tolist() for x in epochs(0)] and shared[0] != shared[1]


def optimizers_that_evaluate_the_loss():
    def train(seed, share, rows, wrap):
        model = network(seed)

        def residuals():
            errors = model(pg.tensor(X[rows])) - Y[rows]
            return errors / errors.size**0.5

        def loss():
            return (residuals() ** 2).sum()

        def closure():
            opt.zero_grad()
            (value := loss()).backward()
            return value

        opt = share(optim.LBFGS(model.parameters(), max_iter=3, line_search_fn="strong_wolfe"))
        first = opt.step(closure)
        newton = optim.Modular(model.parameters(), m.NewtonCG(max_iter=2), m.Backtracking())
        second = share(newton).minimize(loss)
        damped = optim.Modular(model.parameters(), m.LevenbergMarquardt(max_iter=2))
        third = share(damped).minimize(residuals)
        return {**model.state_dict(), "losses": pg.stack([first, second, third])}

    matches_one_process(train)


def batch_norm_buffers():
    def train(seed, share, rows, wrap):
        layer = nn.BatchNorm1d(3).to(pg.float64)
        layer.running_mean.fill_(seed)
        opt = share(optim.SGD(layer.parameters(), lr=0.1), buffers=layer.buffers())

        @wrap
        def step(x):
            layer(x).sum().backward()
            opt.step()

        for _ in range(2):
            step(pg.tensor(X[rows]))
        assert is_the_same_on_every_rank(layer.running_var)
        return {"mean": layer.running_mean, "count": layer.num_batches_tracked}

    for wrap in WRAPS:
        matches_one_process(train, wrap)


def dropout_masks_differ():
    model = network(0)
    dist.DataParallel(optim.SGD(model.parameters(), lr=0.1))
    masks = dist.all_gather(F.dropout(pg.ones(64), 0.5)).tolist()
    assert len(set(map(tuple, masks))) == SIZE


def uneven_batches_and_resuming():
    """The last batch has one example. The checkpoint, if any, is from another number of ranks."""
    path = os.environ["CHECKPOINT"]

    def parts(share, **place):
        model = network(place.get("rank", 0))
        opt = share(optim.Modular(model.parameters(), m.ClipNorm(1.0), m.Adam(), m.LR(0.1)))
        return model, opt, DataLoader(TensorDataset(X, Y), 4, shuffle=True, seed=0, **place)

    def train(model, opt, loader, steps):
        for x, y in itertools.islice(itertools.chain(loader, loader, loader), steps):
            opt.zero_grad()
            (F.mse_loss(model(x), y) * loader.weight).backward()
            opt.step()

    job, alone = parts(dist.DataParallel, rank=RANK, world_size=SIZE), parts(eager)
    is_resumed = os.path.exists(path)
    if is_resumed:
        for part, state in zip(job, pg.load(path), strict=True):
            part.load_state_dict(state)
    train(*job, 5)
    train(*alone, 10 if is_resumed else 5)
    assert_close(job[0].state_dict(), alone[0].state_dict())
    dist.save([part.state_dict() for part in job], path)
    assert len(pg.load(path)) == 3


def disagreements_raise_on_every_rank():
    def wrap(*shapes):
        dist.DataParallel(optim.SGD([pg.ones(n, requires_grad=True) for n in shapes], lr=1.0))

    with pytest.raises(ValueError, match=r"parameter 1 is .*\(2,\) on rank 0.*\(3,\) on rank 1"):
        wrap(1, 2 + RANK)
    with pytest.raises(ValueError, match="parameter 1 is missing on rank 0"):
        wrap(*[1] * (RANK + 1))
    with pytest.raises(RuntimeError, match=r"rank 1 is at all_reduce of float64\[2\]"):
        dist.all_reduce(pg.ones(1 + RANK))


def cores_are_shared():
    cores = int(os.environ["CORES"])
    threads = max(cores // SIZE, 1)
    assert os.environ["PLUGRAD_NUM_THREADS"] == str(threads)
    assert {pool["num_threads"] for pool in threadpoolctl.threadpool_info()} <= {threads}
    if cores >= SIZE and hasattr(os, "sched_getaffinity"):
        taken = dist.all_gather([core[0] for core in usable_cores()]).flatten().tolist()
        assert len(set(taken)) == len(taken) >= threads * SIZE


def large_tensors_go_in_pieces():
    from plugrad.optim.distributed import collectives

    class Narrow:
        """The communicator, refusing what MPI would if its counts ended at 40."""

        def __getattr__(self, name):
            def call(*arrays, **options):
                assert max(array.nbytes for array in arrays) <= 40, name
                return method(*arrays, **options)

            method = getattr(world, name)
            return call if callable(method) else method

    world = collectives.communicator()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(collectives, "PIECE_BYTES", 40)
        patch.setattr(collectives, "communicator", Narrow)
        for dtype, size in itertools.product(["int8", "float32", "complex128"], [0, 1, 5, 43]):
            rows = (np.arange(SIZE * size).reshape(SIZE, 1, size) % 37).astype(dtype)
            own = pg.tensor(rows[RANK])
            assert dist.all_reduce(own).tolist() == rows.sum(0).tolist()
            assert dist.all_gather(own).tolist() == rows.tolist()
            assert dist.broadcast(own, 1).tolist() == rows[1].tolist()


def a_child_process_is_not_a_rank():
    code = "from plugrad.optim import distributed; assert distributed.world_size() == 1"
    if RANK == 0:
        subprocess.run([sys.executable, "-c", code], check=True)


def from_now_on_each_tensor_is_sent_when_ready():
    from plugrad.optim.distributed import overlap

    overlap.SMALLEST_BYTES, overlap.PARTS = 1, 1000
    dist.DataParallel = functools.partial(dist.DataParallel, overlap=True)


def run_checks(checks):
    for name in sys.argv[1:]:
        checks[name]()
        dist.barrier()
        if RANK == 0:
            print(name, flush=True)


if __name__ == "__main__":
    run_checks(globals())
