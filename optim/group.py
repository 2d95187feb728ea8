"""A parameter group: some parameters, their options, and the chain and state that follow."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from typing import Any, TypeAlias

import plugrad as pg
from plugrad import Tensor, extend
from plugrad.optim import checks
from plugrad.optim.modules.base import Module, State
from plugrad.optim.objective import Objective
from plugrad.optim.state import Store, Writes
from plugrad.optim.step import Step, narrow, widen
from plugrad.optim.vector import Vector, is_known

Build: TypeAlias = Callable[[Mapping[str, Any]], Module]


def _plain(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return tuple(map(_plain, value))
    if isinstance(value, Tensor):
        return value.item() if is_known(value) else value.detach()
    return value


def _items(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


class ParamGroup(MutableMapping[str, Any]):
    """An entry of `param_groups`. It reads and writes like PyTorch's dict.

    The learning rate lives in a tensor, so changing it recompiles nothing. Any other float moves
    into a tensor the first time that it changes: constants make for a faster step.
    """

    def __init__(
        self,
        params: Sequence[Tensor],
        options: Mapping[str, Any],
        defaults: Mapping[str, Any],
        build: Build,
    ) -> None:
        self.params = tuple(params)
        self.store = Store()
        self._build, self._stated_lr = build, _plain(defaults["lr"])
        self._options = {key: _plain(options.get(key, value)) for key, value in defaults.items()}
        self._notes = {key: value for key, value in options.items() if key not in defaults}
        lr = checks.non_negative("lr", self._options["lr"])
        self._options["lr"] = pg.tensor(lr, pg.float64, device=self.params[0].device)
        self._revision = [object()]  # what `jit` guards: its item changes with the chain
        self._rebuild()

    def __getitem__(self, key: str) -> Any:
        if key == "params":
            return self.params
        return _plain(self._options[key]) if key in self._options else self._notes[key]

    def __setitem__(self, key: str, value: Any) -> None:
        if key == "params":
            raise TypeError("a group's parameters are fixed; use optimizer.add_param_group")
        if key == "lr":
            extend.assign([(self._options[key], self._new_cell(checks.non_negative(key, value)))])
        elif key not in self._options:
            self._notes[key] = value
        else:
            self.change({key: value})

    def __delitem__(self, key: str) -> None:
        if key == "params" or key in self._options:
            raise TypeError(f"the optimizer cannot do without {key!r}")
        del self._notes[key]

    def __iter__(self) -> Iterator[str]:
        return iter(["params", *self._options, *self._notes])

    def __len__(self) -> int:
        return 1 + len(self._options) + len(self._notes)

    def __repr__(self) -> str:
        return repr({**self, "params": f"<{len(self.params)} tensors>"})

    def _new_cell(self, value: Any) -> Tensor:
        return pg.tensor(value, pg.float64, device=self._options["lr"].device).detach()

    def chain_for(self, options: Mapping[str, Any]) -> Module:
        """The chain that a change of options would give. It refuses bad values."""
        checks.non_negative("lr", options.get("lr", 0))
        return self._build({**self, **options})

    def change(self, options: Mapping[str, Any]) -> None:
        """Take several options at once, though they might be invalid one by one."""
        self.chain_for(options)
        before = dict(self._options)
        for key, value in options.items():
            if key in self._options and key != "lr":
                self._options[key] = self._updated(self._options[key], _plain(value))
            else:
                self[key] = value
        if any(self._options[key] is not old for key, old in before.items()):
            self._rebuild()

    def _updated(self, old: Any, new: Any) -> Any:
        """What holds an option once it is set to `new`: `old` itself, where that is possible."""
        is_live = isinstance(_items(old)[0], Tensor)
        # Zero turns a feature off, and so it changes the chain.
        if not all(isinstance(x, Tensor) or (isinstance(x, float) and x) for x in _items(new)):
            return old if not is_live and old == new else new
        if not is_live:
            if not isinstance(_items(new)[0], Tensor) and old == new:
                return old
            with extend.eagerly():
                cells = tuple(self._new_cell(x or 0.0) for x in _items(old))
            old = cells if isinstance(new, tuple) else cells[0]
        extend.assign(zip(_items(old), map(self._new_cell, _items(new)), strict=True))
        return old

    def _rebuild(self) -> None:
        self.chain = self._build(self._options)
        self._revision[0] = object()
        self._prepared: dict[int, Any] = {}

    def export(self) -> tuple[list[dict[str, Tensor]], dict[str, Tensor]]:
        """A copy of the state of each parameter, and of the rest."""
        owners = self.store.owners()
        with pg.no_grad():  # an option may have been turned on since the last step
            self._prepare(Vector(p if i in owners else None for i, p in enumerate(self.params)))
        return self.store.export(len(self.params))

    def state_of(self, index: int) -> list[tuple[Tensor, Tensor | bool]]:
        """What the next step will write for one parameter: each tensor, and which elements."""
        with pg.no_grad():
            self._prepare(Vector(param.grad for param in self.params))
        return self.store.owned_by(index)

    def _step(self, members: Vector, grads: Vector, objective: Objective | None = None) -> Step:
        params = Vector(self.params).only(members).map(widen)
        lr = self._options["lr"], self._stated_lr
        return Step(params, grads, self.params[0].device, objective, self.params, lr)

    def initial_state(self, chain: Module) -> State:
        """What `chain` begins with, for all parameters."""
        everything = Vector(self.params)
        with pg.no_grad():
            return chain.start(self._step(everything, everything))

    def _prepare(self, members: Vector) -> None:
        """Make state for the parameters that are new, and follow those that have moved."""
        pairs = enumerate(zip(self.params, members.parts, strict=True))
        kinds = {i: (p.dtype, p.device) for i, (p, member) in pairs if member is not None}
        if kinds.items() <= self._prepared.items():
            return
        with extend.eagerly() if self._outlives_traces() else contextlib.nullcontext():
            device = self.params[0].device
            cells = [x for v in self._options.values() for x in _items(v) if isinstance(x, Tensor)]
            extend.assign([(x, x.to(device=device)) for x in cells if x.device != device])
            self.store.adopt(self.chain.start(self._step(members, members)))
        self._prepared |= kinds

    def _outlives_traces(self) -> bool:
        """False for an optimizer made inside a jitted function, whose state is made there too."""
        with extend.eagerly():
            return is_known(self._options["lr"])

    def propose(self, grads: Vector, objective: Objective | None = None) -> Writes:
        """The assignments that make up a step. The caller commits them."""
        extend.guard(self._revision)
        if not grads.tensors:
            return []
        self._prepare(grads)
        step = self._step(grads, grads, objective)
        u, state = self.chain.apply(grads, self.store.read(grads), step)
        params = Vector(self.params)
        moved = (step.params - u).map(narrow, params)
        writes = list(zip(params.only(moved).tensors, moved.tensors, strict=True))
        for param, new in writes:
            if new.shape != param.shape:
                raise ValueError(f"an update has shape {new.shape}, its parameter {param.shape}")
        return writes + self.store.writes(state)
