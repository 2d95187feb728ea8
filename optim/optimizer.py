"""The optimizer: a thin mutable wrapper around a chain of pure modules."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from typing import Any, Self, TypeAlias

import plugrad as pg
from plugrad import Tensor, _internal
from plugrad.optim import checks
from plugrad.optim.group import Build, ParamGroup
from plugrad.optim.live_state import replace_state, state_of
from plugrad.optim.modules.base import Chain, Link, Module
from plugrad.optim.modules.shaping import LR
from plugrad.optim.objective import ClosureObjective, Evaluation, Objective, TapeObjective
from plugrad.optim.step import widen
from plugrad.optim.vector import Vector, is_known, snapshot

Params: TypeAlias = Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[Mapping[str, Any]]


class Optimizer:
    """The base class of all optimizers.

    Args:
        params: Tensors, or dicts that each hold "params" and the options that differ for them.
        defaults: The options, among them "lr".
        build: A function from a group's options to its chain of modules.

    >>> import plugrad as pg
    >>> from plugrad.optim import modules as m
    >>> w = pg.ones(1, requires_grad=True)
    >>> def build(options):
    ...     return m.Chain(m.ClipValue(options["limit"]), m.LR(options["lr"]))
    >>> opt = pg.optim.Optimizer([w], {"lr": 0.5, "limit": 1.0}, build)
    >>> (9 * w).sum().backward()
    >>> opt.step()
    >>> w.tolist()
    [0.5]
    """

    def __init__(self, params: Params, defaults: Mapping[str, Any], build: Build) -> None:
        self.defaults, self._build = dict(defaults), build
        self._groups: list[ParamGroup] = []
        listed = _in_order(params)
        for group in listed if listed and isinstance(listed[0], Mapping) else [{"params": listed}]:
            self.add_param_group(group)

    @property
    def param_groups(self) -> list[ParamGroup]:
        """The groups of parameters, each with its own options."""
        return self._groups

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        """Add parameters, given as a dict with "params" and any options that differ."""
        if not isinstance(param_group, Mapping) or "params" not in param_group:
            raise TypeError('a parameter group must be a dict with the key "params"')
        options = dict(param_group)
        given = options.pop("params")
        params = [given] if isinstance(given, Tensor) else _in_order(given)
        if params and all(isinstance(item, tuple) for item in params):
            options["param_names"], params = map(list, zip(*params, strict=True))
        _check_parameters(params, self._parameters())
        self._groups.append(ParamGroup(params, options, self.defaults, self._build))

    def _parameters(self) -> list[Tensor]:
        return [param for group in _guarded(self._groups) for param in group.params]

    def _trainable(self) -> list[Tensor]:
        """The parameters, for any kind of step. `nn.quantize` may have changed them by now."""
        _refuse_quantized(params := self._parameters())
        return params

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget the gradients, or with `set_to_none=False` make them zeros."""
        for param in self._parameters():
            _internal.clear_grad(param, set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update every parameter that has a `.grad`.

        A `closure` clears the gradients, computes the loss, calls `backward` and returns the loss.
        """
        params = self._trainable()
        if closure is None:
            return self._follow_gradients(params)
        objective = ClosureObjective(closure, params)
        with pg.no_grad():
            return self._advance(objective)

    def _follow_gradients(self, params: list[Tensor]) -> None:
        follow_gradients(self._groups)

    def minimize(self, loss_fn: Callable[[], Tensor], steps: int = 1) -> Tensor:
        """Take a step on a function that returns the loss, and return the loss before that step.

        The optimizer takes the derivatives that it needs, and leaves `.grad` alone.

        Args:
            loss_fn: A function of no arguments, which reads the parameters.
            steps: How many steps to take. They share evaluations, so the function should be the
                same throughout. The result is the loss before the last.

        >>> import plugrad as pg
        >>> w = pg.tensor([4.0], requires_grad=True)
        >>> pg.optim.SGD([w], lr=0.25).minimize(lambda: (w**2).sum()).item(), w.tolist()
        (16.0, [2.0])
        """
        return self._minimize(TapeObjective, loss_fn, steps)

    def _minimize(
        self, kind: Callable[..., TapeObjective], loss_fn: Callable[[], Tensor], steps: int
    ) -> Tensor:
        modules = [module for group in _guarded(self._groups) for module in group.chain.modules()]
        residuals = any(module.needs_residuals for module in modules)
        objective = kind(loss_fn, self._trainable(), residuals)
        with pg.no_grad():
            for _ in range(checks.count("steps", steps)):
                loss = self._advance(objective)
        return loss

    def _advance(self, objective: Objective) -> Tensor:
        return self._descend(objective, self._evaluate(objective))

    def _evaluate(self, objective: Objective) -> Evaluation:
        """The loss and gradient here, from the last line search if that is where it ended."""
        point = Vector(self._parameters()).map(lambda p: snapshot(p) if p.requires_grad else None)
        point = point.map(widen)
        if not point.tensors:
            raise RuntimeError("none of the optimizer's parameters requires a gradient")
        known, objective.accepted = objective.accepted, None
        if known is not None and is_known(known.loss) and known.point.equals(point):
            return known
        if any(group.chain.needs_gradient for group in self._groups):
            return objective.evaluate(point)
        return Evaluation(point, objective.loss(point), point.zeros())

    def _descend(self, objective: Objective, start: Evaluation) -> Tensor:
        _internal.guard(self._groups)
        objective.start, writes, offset = start, [], 0
        for group in self._groups:
            grads = Vector(start.grads.parts[offset : offset + len(group.params)])
            # A search along one group's direction says nothing of where all groups end up.
            writes += group.propose(grads, objective if len(self._groups) == 1 else None)
            offset += len(group.params)
        _internal.add_changes(writes)
        return start.loss

    @property
    def state(self) -> MutableMapping[Tensor, Any]:
        """The state of each parameter, by name. Writes to it reach the next step, compiled or not.

        State that belongs to no one parameter is listed under its group's first.

        >>> import plugrad as pg
        >>> w = pg.zeros(1, requires_grad=True)
        >>> opt = pg.optim.SGD([w], lr=1.0, momentum=0.5)
        >>> opt.state[w]["momentum_buffer"] = [4.0]
        >>> _ = opt.minimize(lambda: w.sum())
        >>> w.tolist()
        [-3.0]
        """
        return state_of(_guarded(self._groups))

    @state.setter
    def state(self, state: Mapping[Tensor, Mapping[str, Any]]) -> None:
        replace_state(_guarded(self._groups), state)

    def state_dict(self) -> dict[str, Any]:
        """A copy of the options and the state, laid out as in PyTorch."""
        return _internal.at_one_moment(self._exported)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return _internal.deep_copy(self, memo)

    def _exported(self) -> dict[str, Any]:
        state, groups, offset = {}, [], 0
        for group in _guarded(self._groups):
            own, shared = group.export()
            state.update({index: slots for index, slots in enumerate(own, offset) if slots})
            options = {key: copy.deepcopy(group[key]) for key in group if key != "params"}
            options["params"] = list(range(offset, offset + len(own)))
            groups.append(options | ({"shared_state": shared} if shared else {}))
            offset += len(own)
        return {"state": state, "param_groups": groups}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take the options and the state from `state_dict`. If it does not fit, nothing changes."""
        if not {"state", "param_groups"} <= state_dict.keys():
            raise ValueError('load_state_dict: expected the keys "state" and "param_groups"')
        saved = state_dict["param_groups"]
        theirs, ours = ([len(g["params"]) for g in groups] for groups in (saved, self._groups))
        if theirs != ours:
            raise ValueError(
                f"load_state_dict: the saved groups have {theirs} parameters, these have {ours}"
            )
        state = {int(index): slots for index, slots in state_dict["state"].items()}
        parsed = []
        for group, entry in zip(self._groups, saved, strict=True):
            options = dict(entry)
            own = [state.get(index, {}) for index in options.pop("params")]
            shared = options.pop("shared_state", {})
            fresh = group.initial_state(group.chain_for(options))
            parsed.append((group, options, fresh, group.store.parse(fresh, own, shared)))
        writes = []
        for group, options, fresh, values in parsed:
            group.change(options)
            writes += group.store.load(fresh, values)
        _internal.assign(writes)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self._groups))})"


def _guarded(groups: list[ParamGroup]) -> list[ParamGroup]:
    """`groups`, which the user may have rearranged, and on which a running trace now depends."""
    _internal.guard(groups)
    for group in groups:
        if type(group) is not ParamGroup:
            raise TypeError(
                f"a {type(group).__name__} was put into param_groups. Take it out, and add it with "
                "opt.add_param_group(group), or change a group with param_groups[i].update(...)"
            )
    return groups


@pg.no_grad
def follow_gradients(groups: list[ParamGroup], is_pure: bool = False) -> None:
    """One step on the `.grad` of each parameter: all of it, or on an exception none."""

    def step() -> None:
        writes = []
        for group in groups:
            grads = Vector(param.grad for param in group.params).map(widen)
            writes += group.propose(grads)
        _internal.add_changes(writes)

    params = [param for group in _guarded(groups) for param in group.params]
    _internal.as_writer(params, functools.partial(_internal.unwatched, step) if is_pure else step)


def _refuse_quantized(params: Sequence[Tensor]) -> None:
    if _internal.QuantizedTensor in (kinds := list(map(type, params))):
        position = kinds.index(_internal.QuantizedTensor)
        raise TypeError(f"parameter {position} is a quantized weight, which cannot be trained")


def _in_order(params: Any) -> list[Any]:
    if isinstance(params, Tensor):
        raise TypeError("params must be an iterable of tensors, not one tensor: write [tensor]")
    if isinstance(params, set | frozenset):
        raise TypeError("params must keep their order from run to run, which a set does not")
    if hasattr(params, "parameters"):
        raise TypeError("params must be an iterable of tensors: pass model.parameters()")
    return list(params)


def _check_parameters(params: Sequence[Any], earlier: Iterable[Tensor]) -> None:
    if not params:
        raise ValueError("the optimizer got an empty parameter list (was it a used-up generator?)")
    _refuse_quantized(params)
    seen = set(map(id, earlier))
    for position, param in enumerate(params):
        if not isinstance(param, Tensor):
            raise TypeError(f"parameter {position} is a {type(param).__name__}, not a tensor")
        if param.dtype.kind in "biu":
            raise TypeError(f"parameter {position} is {param.dtype.name}, which has no gradient")
        if not param.is_leaf:
            raise ValueError(
                f"parameter {position} is not a leaf: it was computed from other tensors. "
                "Optimize those, or x.detach().requires_grad_()"
            )
        if id(param) in seen:
            raise ValueError(f"parameter {position} is repeated; list each tensor only once")
        seen.add(id(param))


class Modular(Optimizer):
    """An optimizer made of modules, from `plugrad.optim.modules`.

    The gradient flows through them in order, and the result is subtracted from the parameters.

    Args:
        params: Tensors, or dicts that each hold "params" and an "lr". That is the rate of the
            chain's first `LR`, and any others change in proportion to it.
        modules: The chain. One without an `LR` gets `LR(1)` at its end.

    >>> import plugrad as pg
    >>> from plugrad.optim import modules as m
    >>> w = pg.ones(1, requires_grad=True)
    >>> opt = pg.optim.Modular([w], m.Sign(), m.LR(0.25))
    >>> (9 * w).sum().backward()
    >>> opt.step()
    >>> w.tolist()
    [0.75]
    """

    def __init__(self, params: Params, *modules: Link) -> None:
        chain = Chain(*modules)
        rates = [m.lr for m in chain.modules() if isinstance(m, LR) and isinstance(m.lr, float)]
        self._chain = chain if rates else Chain(*chain.links, LR(1.0))
        lr = next(filter(None, rates), 0.0) if rates else 1.0
        super().__init__(params, {"lr": lr}, functools.partial(_same_chain, self._chain))

    def _follow_gradients(self, params: list[Tensor]) -> None:
        _internal.guard(self._chain)
        super()._follow_gradients(params)

    def _descend(self, objective: Objective, start: Evaluation) -> Tensor:
        _internal.guard(self._chain)
        return super()._descend(objective, start)

    def __repr__(self) -> str:
        return f"Modular({', '.join(map(repr, self._chain.links))})"


def _same_chain(chain: Module, options: Mapping[str, Any]) -> Module:
    return chain
