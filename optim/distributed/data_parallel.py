"""An optimizer wrapper that keeps one model the same on every rank."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import plugrad as pg
from plugrad import Tensor, _internal
from plugrad.optim.distributed.buckets import in_buckets
from plugrad.optim.distributed.collectives import all_reduce, broadcast
from plugrad.optim.distributed.overlap import overlapped_means
from plugrad.optim.distributed.state import split_generator
from plugrad.optim.distributed.world import communicator, meet, spans_machines, world_size
from plugrad.optim.objective import TapeObjective
from plugrad.optim.optimizer import Optimizer
from plugrad.optim.vector import Vector, snapshot

Means = Callable[[Sequence[Tensor]], list[Tensor]]

_mean = functools.partial(all_reduce, op="mean")
_means: Means = functools.partial(in_buckets, _mean)


class DataParallel:
    """Wraps an optimizer so that each step follows the ranks' average gradient.

    Making one copies rank 0's parameters and buffers to the others, and gives each rank its own
    random stream. Whatever is not defined here, such as `zero_grad`, `param_groups` and
    `state_dict`, is the wrapped optimizer's. With one rank, nothing changes.

    Args:
        optimizer: Any optimizer. Every rank must make the same one.
        buffers: Tensors such as batch norm's running statistics, usually `model.buffers()`.
            The floating ones are averaged at each step.
        overlap: Whether a step under `jit` sends gradients while it computes others, which takes
            more memory. By default it does if the ranks are on several machines.

    >>> import plugrad as pg
    >>> w = pg.ones(1, requires_grad=True)
    >>> opt = pg.optim.distributed.DataParallel(pg.optim.SGD([w], lr=0.25))
    >>> w.sum().backward()
    >>> opt.step()
    >>> w.tolist()
    [0.75]
    """

    def __init__(
        self, optimizer: Optimizer, buffers: Iterable[Tensor] = (), *, overlap: bool | None = None
    ) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"DataParallel wraps an optimizer, not a {type(optimizer).__name__}")
        self.optimizer = optimizer
        buffers = list(buffers)
        self._buffers = [x for x in buffers if x.dtype.kind not in "biu"]
        self._needs_averaging = world_size() > 1
        # Within a machine, the exchange is work for the same cores, so there is nothing to hide.
        self._overlaps = spans_machines() if overlap is None else overlap
        _copy_from_first_rank({"parameter": self._parameters(), "buffer": buffers})
        split_generator()

    def __getattr__(self, name: str) -> Any:
        if name == "optimizer":  # not set yet, as in the middle of a copy
            raise AttributeError(name)
        return getattr(self.optimizer, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("state", "param_groups", "defaults"):
            setattr(self.optimizer, name, value)
        else:
            super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"DataParallel({self.optimizer!r})"

    def _parameters(self) -> list[Tensor]:
        return [param for group in self.optimizer.param_groups for param in group["params"]]

    def _means(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        return overlapped_means(tensors) if self._overlaps else _means(tensors)

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Add parameters, and copy rank 0's values to the others."""
        self.optimizer.add_param_group(param_group)
        _copy_from_first_rank({"parameter": self.optimizer.param_groups[-1]["params"]})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Average the gradients, then step. A closure's loss is averaged too, at each call."""
        if closure is None or not self._needs_averaging:
            with self.averaged_gradients():
                return self.optimizer.step(closure)

        def shared_closure() -> Any:
            loss = closure()
            idle.note(self._average())
            return None if loss is None else _mean(pg.asarray(loss).detach())

        idle = _Idle(self.optimizer)
        loss = self.optimizer.step(shared_closure)
        idle.restore()
        return loss

    def minimize(self, loss_fn: Callable[[], Tensor], steps: int = 1) -> Tensor:
        """`Optimizer.minimize` on the mean of the ranks' losses."""
        if world_size() == 1:
            return self.optimizer.minimize(loss_fn, steps)
        idle = _Idle(self.optimizer)
        objective = functools.partial(_SharedObjective, idle, self._means)
        loss = self.optimizer._minimize(objective, loss_fn, steps)
        idle.restore()
        _internal.assign(zip(self._buffers, _means(self._buffers), strict=True))
        return loss

    @contextlib.contextmanager
    def averaged_gradients(self) -> Iterator[None]:
        """A block in which each `.grad` is already the average: clip there, then call `step`."""
        if not self._needs_averaging:
            yield
            return
        idle = _Idle(self.optimizer)
        idle.note(self._average())
        self._needs_averaging = False
        try:
            yield
        finally:
            self._needs_averaging = True
        idle.restore()

    @pg.no_grad
    def _average(self) -> dict[Tensor, Tensor]:
        """Average gradients and buffers. Return the parameters that may have had no gradient."""
        _internal.guard(self.optimizer.param_groups)
        params = [param for param in self._parameters() if param.requires_grad]
        grads = [param.grad for param in params]
        averages, buffers, undecided = _average_with_holes(
            self._means, params, grads, self._buffers
        )
        for param, average in zip(params, averages, strict=True):
            param.grad = average
        _internal.assign(zip(self._buffers, buffers, strict=True))
        return undecided


class _Idle:
    """Undoes a step for the parameters that no rank had a gradient for, which `jit` cannot skip."""

    def __init__(self, optimizer: Optimizer) -> None:
        self._groups = optimizer.param_groups
        self._before: list[tuple[Tensor, Tensor, Tensor]] = []
        # A chain that estimates its own gradient moves every parameter.
        self._is_decided = not any(group.chain.needs_gradient for group in self._groups)

    def note(self, is_used: Mapping[Tensor, Tensor]) -> None:
        """Remember these parameters and their state. A step's first gradient alone decides."""
        if self._is_decided:
            return
        self._is_decided = True
        for group in self._groups:
            positions = [i for i, param in enumerate(group.params) if param in is_used]
            group.prepare(positions)
            self._before += [
                (cell, snapshot(cell), ~is_used[group.params[i]] & own)
                for i in positions
                for cell, own in [(group.params[i], True), *group.state_of(i)]
            ]

    def restore(self) -> None:
        for cell, old, is_idle in self._before:
            _internal.assign([(cell, pg.where(is_idle.to(device=cell.device), old, cell.detach()))])


def _average_with_holes(
    means: Means,
    params: Sequence[Tensor],
    grads: Sequence[Tensor | None],
    extras: Sequence[Tensor] = (),
) -> tuple[list[Tensor | None], list[Tensor], dict[Tensor, Tensor]]:
    """The averages of `grads` and of `extras`. A gradient stays None if it is on every rank.

    While `jit` traces, what the other ranks have is unknown. Such a gradient then comes back as a
    tensor, and the third result holds, for its parameter, whether any rank had one.
    """
    if not params:
        return [], means(extras), {}
    filled = [pg.zeros_like(p) if g is None else g for p, g in zip(params, grads, strict=True)]
    flags = pg.asarray([g is not None for g in grads], params[0].dtype, device=params[0].device)
    shares, *received = means([flags, *filled, *extras])
    averages: list[Tensor | None] = list(received[: len(params)])
    undecided = {}
    for index in [index for index, grad in enumerate(grads) if grad is None]:
        is_used = shares[index] != 0
        try:
            averages[index] = averages[index] if is_used else None
        except pg.TraceError:
            undecided[params[index]] = is_used
    return averages, received[len(params) :], undecided


class _SharedObjective(TapeObjective):
    """The mean of the ranks' losses. All see the same numbers, so they take the same branches."""

    def __init__(self, idle: _Idle, means: Means, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._idle, self._means = idle, means

    def _as_loss(self, result: Any) -> Tensor:
        own = super()._as_loss(result)
        # The value is the mean, and the gradient this rank's own, which `_pull` then averages.
        return _mean(own.detach()) + pg.where(pg.isfinite(own), own - own.detach(), 0)

    def _pull(self, outputs: Any, weights: Any, point: Vector, **options: bool) -> Vector:
        cells = self._params.only(point)
        own = super()._pull(outputs, weights, point, **options)
        grads = [g for g, cell in zip(own.parts, cells.parts, strict=True) if cell is not None]
        has_history = options.get("create_graph", False)
        with pg.set_grad_enabled(has_history):
            means = _means if has_history else self._means
            averages, _, undecided = _average_with_holes(means, cells.tensors, grads)
        self._idle.note(undecided)
        return cells.map(lambda _: averages.pop(0))


@pg.no_grad
def _copy_from_first_rank(tensors: Mapping[str, Sequence[Tensor]]) -> None:
    if world_size() == 1:
        return
    for kind, listed in tensors.items():
        _require_same_layout(kind, listed)
        _internal.assign(zip(listed, in_buckets(broadcast, listed), strict=True))


def _require_same_layout(kind: str, tensors: Sequence[Tensor]) -> None:
    meet("the start of DataParallel")
    own = [f"{x.dtype.name} of shape {x.shape}" for x in tensors]
    columns = itertools.zip_longest(*communicator().allgather(own), fillvalue="missing")
    for position, layouts in enumerate(columns):
        for number, layout in enumerate(layouts):
            if layout != layouts[0]:
                raise ValueError(
                    f"DataParallel: {kind} {position} is {layouts[0]} on rank 0, but {layout} on "
                    f"rank {number}. Every rank must build the same model"
                )
