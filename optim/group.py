"""A parameter group: some parameters, their options, and the chain and state that follow."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Container, Iterator, Mapping, MutableMapping, Sequence
from typing import Any, TypeAlias

import numpy as np

import plugrad as pg
from plugrad import Tensor, _internal
from plugrad.optim import checks
from plugrad.optim.modules.base import Module, State
from plugrad.optim.objective import Objective
from plugrad.optim.precision import precise
from plugrad.optim.state import Store, Writes
from plugrad.optim.step import Step, narrow, widen
from plugrad.optim.vector import Vector, is_known, snapshot

Build: TypeAlias = Callable[[Mapping[str, Any]], Module]


def _plain(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return tuple(map(_plain, value))
    if isinstance(value, Tensor):
        return value.item() if is_known(value) else snapshot(value)
    return value


def _items(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def _shareable(value: Any) -> bool:
    """Whether an option is given in tensors that their owner may write to later."""
    return bool(_items(value)) and all(
        isinstance(x, Tensor) and x.size == 1 and x.dtype.kind == "f" and is_known(x)
        for x in _items(value)
    )


def _shared(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_shared, value))
    return value.detach().reshape(()) if value.ndim or value.requires_grad else value


def _unrounded(held: Any, given: Any) -> Any:
    """`given`, if `held` is that number in float32. Schedules would compound the rounding."""
    if isinstance(held, tuple) and isinstance(given, tuple):
        return tuple(map(_unrounded, held, given))
    both_floats = isinstance(held, float) and isinstance(given, float)
    with np.errstate(over="ignore"):
        return given if both_floats and held == float(np.float32(given)) else held


class ParamGroup(MutableMapping[str, Any]):
    """An entry of `param_groups`. It reads and writes like PyTorch's dict.

    The learning rate lives in a tensor, so changing it recompiles nothing. Any other float moves
    into a tensor the first time that it changes: constants make for a faster step. An option that
    is given as a tensor stays that tensor, until something else is assigned to it.
    """

    rate_is_settled: bool
    """Whether the rate has been assigned or loaded, and no new schedule has changed it since."""

    def __init__(
        self,
        params: Sequence[Tensor],
        options: Mapping[str, Any],
        defaults: Mapping[str, Any],
        build: Build,
    ) -> None:
        self.params, self.rate_is_settled = tuple(params), False
        self._positions = {id(param): i for i, param in enumerate(self.params)}
        self.store = Store()
        self._build, self._stated_lr = build, _plain(defaults["lr"])
        self._options = {key: _plain(options.get(key, value)) for key, value in defaults.items()}
        self._given, self._notes = dict(self._options), dict[str, Any]()
        lr = checks.non_negative("lr", self._options["lr"])
        self._options["lr"] = precise(lr, self.params[0].device)
        self._revision = [object()]  # what `jit` guards
        self._prepared: dict[int, Any] = {}
        self._rebuild()
        self._sharing: set[str] = set()
        for key, value in defaults.items():
            if _shareable(given := options.get(key, value)):
                self._share(key, given)
        self.update({key: value for key, value in options.items() if key not in defaults})

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self._positions = {id(param): i for i, param in enumerate(self.params)}

    def __getitem__(self, key: str) -> Any:
        if key == "params":
            return self.params
        if key not in self._options:
            return self._notes[key]
        return _unrounded(_plain(self._options[key]), self._given.get(key))

    def __setitem__(self, key: str, value: Any) -> None:
        if key == "params":
            raise TypeError("a group's parameters are fixed; use optimizer.add_param_group")
        if key == "lr":
            rate = checks.non_negative(key, value)
            if _shareable(value) and not _internal.is_scalar(value):
                self._share(key, value)
            else:
                self._own(key)
                self.set_rate(rate)
            self.rate_is_settled = True
        elif key not in self._options:
            if problem := self._misdirected(key):
                raise ValueError(problem)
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

    def _share(self, key: str, value: Any) -> None:
        if value is not self._options[key]:
            self.guard()
            self._options[key], self._given[key] = _shared(value), None
            self._sharing.add(key)
            self._rebuild()

    def _own(self, key: str) -> None:
        """Stop sharing an option's tensors."""
        if key in self._sharing:
            self.guard()
            with self.lasting():
                cells = tuple(map(self._new_cell, _items(old := self._options[key])))
            self._options[key] = cells if isinstance(old, tuple) else cells[0]
            self._sharing.remove(key)
            self._rebuild()

    def shares_rate_with(self, other: ParamGroup) -> bool:
        return self._options["lr"] is other._options["lr"]

    def set_rate(self, rate: Any) -> None:
        """Write to the tensor that holds the rate, even if that is the user's."""
        cell = self._options["lr"]
        _internal.assign([(cell, pg.tensor(rate, cell.dtype, device=cell.device))])
        self._given["lr"], self.rate_is_settled = rate if isinstance(rate, float) else None, True

    def _misdirected(self, key: str) -> str | None:
        """What is wrong with `key`, if it is a module's setting, which the group cannot change."""
        owner = next((m for m in self.chain.modules() if key in vars(m)), None)
        if owner is None or len(self._options) > 1:  # a preset lists all the options that it has
            return None
        return (
            f"{key!r} in a parameter group does not reach {type(owner).__name__}: the only "
            "option of a Modular group is 'lr'. Set it on the module, or use modules.Split"
        )

    def _new_cell(self, value: Any) -> Tensor:
        return snapshot(precise(value, self._options["lr"].device))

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
                self._own(key)
                plain = _plain(value)
                self._options[key] = self._updated(self._options[key], plain)
                self._given[key] = None if isinstance(_items(plain)[0], Tensor) else plain
            elif key != "lr" and (problem := self._misdirected(key)):
                # A saved run that had such an entry ignored it too, and must still resume.
                warnings.warn(f"load_state_dict: {problem}", stacklevel=3)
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
            with _internal.eagerly():
                cells = tuple(self._new_cell(x or 0.0) for x in _items(old))
            old = cells if isinstance(new, tuple) else cells[0]
        _internal.assign(zip(_items(old), map(self._new_cell, _items(new)), strict=True))
        return old

    def _rebuild(self) -> None:
        self.chain = self._build(self._options)
        self._revision[0], self._prepared = object(), {}

    def revise(self) -> None:
        """Have compiled steps trace again: the state is in other tensors now."""
        self.guard()  # a trace that does this must not be replayed
        self._revision[0], self._prepared = object(), {}

    def guard(self) -> None:
        """Make the running trace, if any, depend on the present revision."""
        _internal.guard(self._revision)

    @property
    def revision(self) -> object:
        """Something that `revise` replaces."""
        return self._revision[0]

    def export(self) -> tuple[list[dict[str, Tensor]], dict[str, Tensor]]:
        """A copy of the state of each parameter, and of the rest."""
        owners = self.store.owners()
        self.prepare(owners)  # an option may have been turned on since the last step
        return self.store.export(len(self.params))

    def position(self, param: object) -> int | None:
        """Where `param` is among the parameters, if it is."""
        return self._positions.get(id(param))

    def _chosen(self, positions: Container[int]) -> Vector:
        return Vector(p if i in positions else None for i, p in enumerate(self.params))

    def prepare(self, positions: Container[int]) -> None:
        """Make whatever state these parameters lack."""
        with pg.no_grad():
            self._prepare(self._chosen(positions))

    def state_of(self, index: int) -> list[tuple[Tensor, Tensor | bool]]:
        """What the next step will write for one parameter: each tensor, and which elements."""
        with pg.no_grad():
            self._prepare(Vector(param.grad for param in self.params))
        return self.store.owned_by(index)

    def _step(self, members: Vector, grads: Vector, objective: Objective | None = None) -> Step:
        params = Vector(self.params).only(members).map(widen)
        lr = self._options["lr"], self._stated_lr
        return Step(params, grads, self.params[0].device, objective, self.params, lr)

    def initial_state(self, chain: Module, positions: Container[int] | None = None) -> State:
        """What `chain` begins with: for all parameters, or those at `positions`."""
        members = Vector(self.params) if positions is None else self._chosen(positions)
        with pg.no_grad():
            return chain.start(self._step(members, members))

    def _prepare(self, members: Vector) -> None:
        """Make state for the parameters that are new, and follow those that have moved."""
        pairs = enumerate(zip(self.params, members.parts, strict=True))
        kinds = {i: (p.dtype, p.device) for i, (p, member) in pairs if member is not None}
        if kinds.items() <= self._prepared.items():
            return
        with self.lasting():
            device = self.params[0].device
            cells = [x for v in self._options.values() for x in _items(v) if isinstance(x, Tensor)]
            _internal.assign([(x, precise(x, device)) for x in cells if x.device != device])
            self.store.adopt(self.chain.start(self._step(members, members)))
        self._prepared |= kinds

    def lasting(self) -> contextlib.AbstractContextManager[Any]:
        """A block whose tensors outlive the running trace, unless the group was made in it."""
        with _internal.eagerly():
            outlives_traces = is_known(self._options["lr"])
        return _internal.eagerly() if outlives_traces else contextlib.nullcontext()

    def propose(self, grads: Vector, objective: Objective | None = None) -> Writes:
        """The assignments that make up a step. The caller commits them."""
        self.guard()
        if not grads.tensors:
            return []
        self._prepare(grads)
        params, state = Vector(self.params).only(grads), self.store.read(grads)
        step = self._step(grads, grads, objective)
        update, state = self.chain.apply(step.grads, state, step)
        moved = (step.params - update).map(narrow, params)
        writes = list(zip(params.only(moved).tensors, moved.tensors, strict=True))
        for param, new in writes:
            if new.shape != param.shape:
                raise ValueError(f"an update has shape {new.shape}, its parameter {param.shape}")
        return writes + self.store.writes(state)
