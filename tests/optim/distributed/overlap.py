"""Run by every rank: checks of the exchange that begins during the backward pass."""

import time

import numpy as np
import pytest
from agreement import RANK, SIZE, X, assert_close, eager, is_the_same_on_every_rank, run_checks

import plugrad as pg
from plugrad import optim
from plugrad.extend import Op
from plugrad.optim import distributed as dist
from plugrad.optim.distributed import overlap

overlap.SMALLEST_BYTES = 1  # each matrix is a bucket
LAYERS = range(4)
chores = []


def do_chores(x):
    while chores:
        chores.pop()()
    return np.array(x)


pause = Op("pause", lambda x: x.like(), host=do_chores)


def matrices():
    drawn = np.random.default_rng(1).normal(size=(len(LAYERS), 3, 3))
    return [pg.tensor(matrix, requires_grad=True) for matrix in drawn]


def loss(weights, rank, layers):
    """The backward pass does the chores once it has only the first layer left."""
    x = pg.tensor(X[rank::SIZE])
    for position, layer in enumerate(layers):
        x = pg.tanh(x @ weights[layer])
        if position == 0:
            x.register_hook(pause)
    return (x**2).sum()


class Job:
    """This rank's part of a run, beside the same run in one process."""

    def __init__(self, layers_of=lambda rank: LAYERS, edit=lambda weights: None, wrap=pg.jit):
        weights = self.weights = matrices()
        self.layers_of, self.edit = layers_of, edit
        opt = dist.DataParallel(optim.SGD(weights, lr=0.1), overlap=True)

        @wrap
        def step():
            opt.zero_grad()
            loss(weights, RANK, layers_of(RANK)).backward()
            edit(weights)
            opt.step()

        self.step = step

    def assert_has_taken(self, steps):
        expected = matrices()
        for _ in range(steps):
            changes = np.zeros((len(LAYERS), 3, 3))
            for rank in range(SIZE):
                loss(expected, rank, self.layers_of(rank)).backward()
                self.edit(expected)
                for change, weight in zip(changes, expected, strict=True):
                    change -= 0 if weight.grad is None else 0.1 * weight.grad.numpy() / SIZE
                    weight.grad = None
            moved = zip(expected, changes, strict=True)
            expected = [(w.detach() + change).requires_grad_() for w, change in moved]
        assert_close(self.weights, expected)
        assert all(map(is_the_same_on_every_rank, self.weights))


def later_layers_arrive_while_the_first_is_computed():
    """The program makes no MPI call as it waits, and the layers are not listed in their order."""
    arrived = []

    def wait_for_sums():
        give_up = time.monotonic() + 60
        while len(overlap._exchange._totals) < 3 and time.monotonic() < give_up:
            time.sleep(0.01)
        arrived.append(len(overlap._exchange._totals))

    job = Job(lambda rank: [2, 0, 3, 1])
    for _ in range(2):
        chores.append(wait_for_sums)
        job.step()
    assert arrived == [3, 3]
    job.assert_has_taken(2)


def ranks_may_differ_in_order_in_layers_and_in_jit():
    for wrap in (pg.jit, eager if RANK == 0 else pg.jit):
        job = Job(lambda rank: [[0, 1, 2, 3], [3, 2, 0], [1, 3]][rank], wrap=wrap)
        for _ in range(2):
            job.step()
        job.assert_has_taken(2)


def edits_before_the_step_are_what_is_averaged():
    def edit(weights):
        weights[3].grad *= pg.linalg.norm(weights[0].grad)
        weights[2].grad = None

    job = Job(edit=edit)
    job.step()
    job.assert_has_taken(1)


def a_step_that_every_rank_abandons_leaves_no_trace():
    job = Job()
    for afterwards in (dist.barrier, lambda: None):
        chores.append(lambda: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            job.step()
        afterwards()
        job.step()
    job.assert_has_taken(2)


def a_step_that_one_rank_starts_again_raises_on_all():
    job = Job()
    if RANK == 1:
        chores.append(lambda: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            job.step()
    with pytest.raises(RuntimeError, match=r"rank 0 is at part 4 of 4.*\n.*rank 1 is at part 1 of"):
        job.step()
    job.step()
    job.assert_has_taken(1)


def another_call_or_other_parameters_raise_on_all():
    job = Job()
    with pytest.raises(RuntimeError, match=r"rank 0 is at part 1 .*\n.*rank 1 is at all_gather"):
        dist.barrier() if RANK == 1 else job.step()
    job.weights[3].requires_grad_(RANK != 1)
    with pytest.raises(RuntimeError, match="same collective calls"):
        job.step()
    job.weights[3].requires_grad_()
    job.step()
    job.assert_has_taken(1)


def each_dtype_is_kept_and_halves_do_not_overflow():
    dtypes = [pg.float16, pg.float32, pg.bfloat16, pg.complex64]
    weights = [pg.zeros(2, dtype, requires_grad=True) for dtype in dtypes]
    opt = dist.DataParallel(optim.SGD(weights, lr=1.0), overlap=True)
    for weight in weights:
        weight.grad = pg.full_like(weight, 2.0**15)
    with opt.averaged_gradients():
        assert [(w.grad.dtype, w.grad.tolist()) for w in weights] == [
            (dtype, [2.0**15] * 2) for dtype in dtypes
        ]


if __name__ == "__main__":
    run_checks(globals())
