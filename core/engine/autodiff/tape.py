"""The tape's entry points: `backward`, gradients of chosen tensors, and hooks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import plugrad as pg
from plugrad.engine import context
from plugrad.engine.aliasing.copies import of_same_kind
from plugrad.engine.aliasing.writes import Writes, as_writer
from plugrad.engine.autodiff.backprop import backpropagate
from plugrad.engine.autodiff.node import Boundary, Node
from plugrad.engine.cell import Cell, read, read_grad, wrap, write_grad
from plugrad.engine.dispatch import bind
from plugrad.engine.errors import CrossesTrace, TraceError
from plugrad.engine.history import detached
from plugrad.engine.host import literal

if TYPE_CHECKING:
    from plugrad import Tensor
    from plugrad.engine.value import Value


def backward(
    tensors: Tensor | Sequence[Tensor],
    grad_tensors: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Tensor | Sequence[Tensor] | None = None,
    grad_variables: None = None,
) -> None:
    """Add the gradient of `tensors` to the `.grad` of `inputs`, by default every leaf."""
    if grad_variables is not None:
        raise TypeError("backward: grad_variables is PyTorch's old name; pass grad_tensors")
    seeds = _seeds(tensors, grad_tensors, "backward")
    chosen = None if inputs is None else {_tape_node(x, "backward"): x for x in _as_list(inputs)}
    if chosen == {}:
        raise RuntimeError("backward: `inputs` is empty. Leave it out to reach every leaf")
    free = not (create_graph if retain_graph is None else retain_graph)

    def sweep() -> None:
        targets = set(chosen) if chosen else None
        cells, gradients = [], []
        for node, gradient in backpropagate(seeds, free=free, targets=targets).items():
            cell = chosen.get(node) if chosen else node.keeper() if node.keeper else None
            if cell is not None:
                cells.append(cell)
                gradients.append(gradient)
        held = [cell._grad for cell in cells if cell._grad is not None]
        as_writer([*cells, *held], _accumulate, cells, gradients)

    context.run(sweep, grad_enabled=create_graph)


def _accumulate(cells: Sequence[Cell], gradients: Sequence[Value]) -> None:
    """Add to each `.grad`, or to none: in place, unless the sum has a history."""
    now, in_place, fresh = context.current(), Writes(), []
    for cell, gradient in zip(cells, gradients, strict=True):
        if (earlier := read_grad(cell)) is not None:
            old = in_place.read(earlier)
            (gradient,) = bind(pg.add, (old, gradient))
            if not now.grad_enabled and old.node is None and old.spec is gradient.spec:
                in_place.add(earlier, gradient, recorded=False)
                continue
        elif gradient.node is not None and not now.grad_enabled:
            gradient = detached(gradient)
        fresh.append((cell, wrap(gradient)))
    in_place.commit(fresh)


def clear_grad(tensor: Tensor, set_to_none: bool) -> None:
    """Forget the gradient, or else fill it with zeros where it is."""
    if set_to_none:
        write_grad(tensor, None)
    elif (grad := read_grad(tensor)) is not None:
        if grad.requires_grad:
            write_grad(tensor, pg.zeros_like(tensor))
        else:
            grad.zero_()


def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    allow_unused: bool = False,
    *,
    materialize_grads: bool = False,
    only_inputs: bool = True,
    is_grads_batched: bool = False,
) -> tuple[Any, ...]:
    """The gradients of `outputs` by `inputs`, from the tape. No `.grad` changes.

    An input that is not used gets None with `allow_unused`, and zeros with `materialize_grads`.
    """
    if is_grads_batched or not only_inputs:
        raise TypeError(
            "autograd.grad: is_grads_batched=True and only_inputs=False are not supported. "
            "Use pg.vmap over pg.vjp for the first, and backward for the second"
        )
    seeds = _seeds(outputs, grad_outputs, "autograd.grad")
    inputs = _as_list(inputs)
    targets = [_tape_node(x, "autograd.grad") for x in inputs]
    free = not (create_graph if retain_graph is None else retain_graph)
    sweep = functools.partial(backpropagate, seeds, free=free, targets=set(targets))
    gradients = context.run(sweep, grad_enabled=create_graph)
    if not (allow_unused or materialize_grads or all(node in gradients for node in targets)):
        raise RuntimeError(
            "autograd.grad: the outputs do not depend on one of the inputs. "
            "Pass allow_unused=True to get None for it"
        )

    def gradient_of(x: Tensor, node: Node) -> Tensor | None:
        if node in gradients:
            return of_same_kind(wrap(gradients[node]), x)
        return pg.zeros_like(x) if materialize_grads else None

    return tuple(map(gradient_of, inputs, targets))


def _as_list(tensors: Any) -> list[Any]:
    return [tensors] if isinstance(tensors, Cell) else list(tensors)


def _tape_node(tensor: Tensor, caller: str) -> Node:
    value = read(tensor)
    if value.level is not None:
        raise TraceError(
            f"{caller} uses the tape, which cannot be run inside {value.level.name}; "
            "nest pg.grad or pg.vjp there instead"
        )
    if value.node is None:
        raise RuntimeError(
            f"{caller}: this tensor is not on the tape. Make its inputs with requires_grad=True, "
            "and compute it outside no_grad()"
        )
    node: Node = value.node
    return node


def _seeds(tensors: Any, gradients: Any, caller: str) -> list[tuple[Node, Value]]:
    if isinstance(tensors, Cell):
        is_listed = isinstance(gradients, list | tuple) and len(gradients) == 1
        if not (is_listed and isinstance(gradients[0], Cell)):
            gradients = [gradients]
    tensors = _as_list(tensors)
    gradients = [None] * len(tensors) if gradients is None else _as_list(gradients)
    return [
        (_tape_node(tensor, caller), _seed(tensor, gradient, caller))
        for tensor, gradient in zip(tensors, gradients, strict=True)
    ]


def _seed(tensor: Tensor, gradient: Any, caller: str) -> Value:
    spec = tensor._spec
    if gradient is None:
        if spec.size != 1 or spec.kind == "c":
            raise RuntimeError(
                f"{caller} needs a real scalar, got {spec}. Reduce it first, as in .sum(), "
                "or pass a gradient of the same shape"
            )
        return read(pg.ones_like(tensor)) if spec.ndim else literal(1, spec.like())
    seed = pg.asarray(gradient, dtype=spec.dtype, device=spec.device)
    if seed.shape != spec.shape:
        raise ValueError(f"{caller}: the gradient has shape {seed.shape}, the tensor {spec.shape}")
    return read(seed)


def innermost_node(tensor: Tensor, caller: str) -> Node:
    """The tensor's node in the innermost `grad`, or else on the tape."""
    node = next((v.node for v in read(tensor).layers() if isinstance(v.node, Node)), None)
    if node is None:
        raise RuntimeError(f"{caller}: this tensor does not require a gradient")
    return node


def observed_node(tensor: Tensor, caller: str) -> Node:
    """The node on which to hang a hook or `retain_grad`."""
    node = innermost_node(tensor, caller)
    trace = context.current().trace
    if trace is not None:
        trace.has_hooks = True
        if type(node) is Boundary or (tensor._scope.trace is not trace and not node.parents):
            raise CrossesTrace(
                f"{caller} inside a traced function was given a tensor from outside it"
            )
    return node


def _call_hook(hook: Callable[[Tensor], Tensor | None], gradient: Tensor) -> Tensor | None:
    trace = context.current().trace
    if trace is not None and trace.observer is not None:
        trace.observer.guard(hook)
    return hook(gradient)


class HookHandle:
    """Returned by `Tensor.register_hook`."""

    def __init__(self, node: Node, hook: Callable[[Tensor], Tensor | None]) -> None:
        self._node = node
        self._hook = functools.partial(_call_hook, hook)  # one of its own, for `remove` to find
        node.hooks = (*node.hooks, self._hook)

    def remove(self) -> None:
        """Stop calling the hook."""
        self._node.hooks = tuple(hook for hook in self._node.hooks if hook is not self._hook)
