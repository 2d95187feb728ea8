"""`scan`, `while_loop` and `cond`: from pytrees and closures to the ops."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import plugrad as pg
from plugrad.engine import context, dtypes
from plugrad.engine.cell import read, wrap, write_all
from plugrad.engine.dispatch import bind, convert
from plugrad.engine.graph import rewrite
from plugrad.engine.graph.evaluate import replay
from plugrad.engine.graph.ir import Graph
from plugrad.engine.graph.trace import trace_pure
from plugrad.engine.history import keep_history
from plugrad.engine.host import literal
from plugrad.engine.op import Tensors
from plugrad.engine.operands import ArrayLike
from plugrad.engine.sizes.asking import as_size
from plugrad.engine.spec import SCALAR_SPECS, Spec
from plugrad.engine.value import Value
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops.checks import raise_if
from plugrad.ops.random_bits import furthest
from plugrad.transforms import trees
from plugrad.transforms.body import Body, Write, commit_writes, repeated_body
from plugrad.transforms.control import loop_op  # noqa: F401 (declares the ops)
from plugrad.transforms.control.branch_op import branch
from plugrad.transforms.control.derive import chosen, split, spread
from plugrad.transforms.control.loop import Loop

Carry = TypeVar("Carry")
Result = TypeVar("Result")


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    *,
    checkpoint: bool | int = False,
) -> tuple[Any, Any]:
    """Run `carry, y = f(carry, x)` along the first axis of `xs`, as one op.

    Returns the last carry and the stacked `y`. All three may be pytrees. `f` is traced, not run
    at each step, so the carry must keep its structure, shapes and dtypes.

    Args:
        length: The number of steps, needed only if there are no `xs`.
        reverse: Go from the last row to the first. `y` keeps the order of `xs`.
        checkpoint: Have reverse mode keep one carry in so many steps, and run those steps again
            when it comes to them. True chooses the square root of the length.

    >>> total, sums = pg.scan(lambda s, x: (s + x, s + x), 0.0, pg.arange(4.0))
    >>> total.item(), sums.tolist()
    (6.0, [0.0, 1.0, 3.0, 6.0])
    """
    leaves, structure = trees.flatten(xs)
    sequences = trees.to_tensors(leaves, "scan: xs")
    if any(x.ndim == 0 for x in sequences):
        raise ValueError("scan: a scalar in xs has no axis to go along; close over it instead")
    lengths = [x.shape[0] for x in sequences] + ([] if length is None else [as_size(length)])
    if not lengths or lengths[0] < 0 or any(other != lengths[0] for other in lengths):
        raise ValueError(f"scan: needs xs of one length, or `length`; got {sorted(set(lengths))}")
    carry = _Carry(init, "scan", sequences, [f])
    y_structures = []

    def step(*inputs: Tensor) -> Tensors:
        state, row = split(inputs, len(carry.tensors))
        result = f(carry.structure.unflatten(state), structure.unflatten(row))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError("scan: the function must return a pair (carry, y); y may be None")
        ys, y_structure = trees.flatten(result[1])
        y_structures.append(y_structure)
        return carry.flatten(result[0], state) + trees.to_tensors(ys, "scan: y", inputs)

    length = lengths[0]
    segment = math.isqrt(length) if checkpoint is True else operator.index(checkpoint)
    if segment < 0:
        raise ValueError(f"scan: checkpoint must be a bool or a number of steps, not {checkpoint}")
    shape = {"length": length, "reverse": bool(reverse)}
    final, ys = _run_loop(step, carry, sequences, shape, segment if segment < length else 0)
    return trees.rebuild(carry.structure, final), trees.rebuild(y_structures[-1], ys)


def while_loop(
    cond_fun: Callable[[Any], ArrayLike],
    body_fun: Callable[[Any], Carry],
    init_val: Any,
    *,
    max_steps: int | None = None,
) -> Carry:
    """Run `val = body_fun(val)` for as long as `cond_fun(val)`, as one op, and return `val`.

    Both functions are traced, so `val` must keep its structure, shapes and dtypes.

    Args:
        max_steps: A loop that needs more raises RuntimeError, and reverse mode reserves room for
            so many. With None the loop has no limit, and reverse mode reaches a million steps if
            `val` is small, and 1,024 however large it is.

    Derivatives are those of the steps that were taken. For a solver's, see `custom_root`.

    >>> def halved(a):
    ...     return pg.while_loop(lambda x: x > 1, lambda x: x / 2, a)
    >>> pg.value_and_grad(halved)(6.0)[1].item()
    0.125
    """
    if max_steps is not None and operator.index(max_steps) < 0:
        raise ValueError(f"while_loop: max_steps must not be negative, got {max_steps}")
    start = _Carry(init_val, "while_loop")
    going = _predicate(cond_fun(start.structure.unflatten(start.tensors)), "while_loop")
    counter = [] if max_steps is None else [pg.zeros((), dtypes.int64, device=going.device)]
    carry = _Carry((going, counter, init_val), "while_loop", (), [cond_fun, body_fun])

    def step(_: Tensor, *state: Tensor) -> Tensors:
        taken, old = split(state, len(counter))
        leaves = start.flatten(body_fun(start.structure.unflatten(old)), old)
        going = _predicate(cond_fun(start.structure.unflatten(leaves)), "while_loop")
        return [going, *(count + 1 for count in taken), *leaves]

    shape = {} if max_steps is None else {"length": operator.index(max_steps), "is_bounded": True}
    (unfinished, *final), _ = _run_loop(step, carry, [], shape)
    if max_steps is not None:
        raise_if(
            unfinished, RuntimeError, f"while_loop: it has not ended after max_steps={max_steps}"
        )
    result: Carry = trees.rebuild(start.structure, final[len(counter) :])
    return result


def cond(
    pred: ArrayLike,
    true_fun: Callable[..., Result],
    false_fun: Callable[..., Result],
    *operands: Any,
) -> Result:
    """`true_fun(*operands) if pred else false_fun(*operands)`, also under `jit` and `vmap`.

    There both functions are traced, so their results must match in structure, shapes and dtypes.
    Only the chosen one has effects, raises errors or contributes to derivatives.

    Args:
        pred: One boolean, or a number that counts as true unless it is 0.
        operands: Pytrees for the functions, which may also close over tensors.

    >>> safe_log = pg.vmap(lambda x: pg.cond(x > 0, pg.log, pg.zeros_like, x))
    >>> safe_log(pg.tensor([-1.0, 1.0])).tolist()
    [0.0, 0.0]
    """
    if not (callable(true_fun) and callable(false_fun)):
        raise TypeError("cond: the branches must be functions. To choose between values, use where")
    flag = _predicate(pred, "cond")
    operands = trees.adopt(operands)
    structures = []

    def flat(function: Callable[..., Any]) -> Tensors:
        leaves, structure = trees.flatten(function(*operands))
        structures.append(structure)
        # A plain 0 takes the dtype that the other branch returns.
        weak_int = Spec((), dtypes.int64, flag.device, weak=True)
        leaves = [wrap(literal(x, weak_int)) if _is_int(x) else x for x in leaves]
        return trees.to_tensors(leaves, "cond: the results", [flag])

    if context.current().trace is None and list(read(flag).layers())[-1].spec.ndim == 0:
        results = flat(true_fun if flag else false_fun)
        return trees.rebuild(structures[0], results)

    bodies = [Body(lambda: flat(false_fun), [], "cond"), Body(lambda: flat(true_fun), [], "cond")]
    if structures[0] != structures[1]:
        raise TypeError(f"cond: the branches return {structures[1]} and {structures[0]}")
    writes = bodies[0].writes | bodies[1].writes
    closure = bodies[0].closure | bodies[1].closure | {k: w.before for k, w in writes.items()}
    graphs = [b.graph(b.variables(closure), [*b.results, *b.final(writes)]) for b in bodies]
    count = structures[0].num_leaves
    pairs = list(zip(*(graph.output_specs for graph in graphs), strict=True))
    specs = [_agreed_spec(pair, "return") for pair in pairs[:count]]
    for write, pair in zip(writes.values(), pairs[count:], strict=True):
        # A write that moves a tensor, as a generator's first draw on a device does, prevails.
        moved_first = sorted(pair, key=lambda spec: spec.device is write.before.spec.device)
        specs.append(_agreed_spec(moved_first, "leave a tensor that one writes to as"))
    branches = tuple(_with_output_specs(graph, specs) for graph in graphs)
    for place, (key, write) in enumerate(writes.items(), count):
        if write.is_counter and context.current().vmaps:
            closure[key] = _drawing_in_turn(flag, branches, list(closure.values()), place, write)
    outputs = bind(branch, [read(flag), *closure.values()], (("branches", branches),))
    commit_writes(writes.values(), outputs[count:])
    return trees.rebuild(structures[0], list(map(wrap, outputs[:count])))


def _drawing_in_turn(
    flag: Tensor, branches: Sequence[Graph], operands: Sequence[Value], place: int, counter: Write
) -> Value:
    """A stream's position for each example, such that the second branch draws after the first."""
    only = (Graph(arm.inputs, arm.equations, [arm.outputs[place]]) for arm in branches)
    arms = tuple(rewrite.prune(arm, keep_effects=False) for arm in only)
    start = wrap(counter.before)
    end = branch(flag, *map(wrap, operands), branches=arms).to(start.device)
    taken = flag.to(start.device)
    return read(pg.where(taken, start, furthest(pg.where(taken, end, start))))


def _is_int(leaf: Any) -> bool:
    return isinstance(leaf, int) and type(leaf) in SCALAR_SPECS and type(leaf) is not bool


def _predicate(pred: Any, caller: str) -> Tensor:
    flag = pg.asarray(pred)
    if flag.size != 1:
        raise TypeError(
            f"{caller}: the predicate must be one boolean, not {flag._spec}. "
            "Reduce it with .any() or .all(), or select elements with pg.where"
        )
    flag = flag.reshape(()) if flag.ndim else flag
    return flag if flag.dtype == dtypes.bool_ else flag != 0


def _common_spec(a: Spec, b: Spec) -> Spec | None:
    """The spec that both can have without a loss: a Python scalar adapts to the other."""
    if a.shape != b.shape:
        return None
    for loose, firm in ((b, a), (a, b)):
        if loose.weak and dtypes.RANK[loose.kind] <= dtypes.RANK[firm.kind]:
            return firm
    return a if a.dtype == b.dtype else None


def _agreed_spec(pair: Sequence[Spec], verb: str) -> Spec:
    if (spec := _common_spec(*pair)) is None:
        raise TypeError(f"cond: the branches {verb} {pair[1]} and {pair[0]}; they must match")
    return spec


def _with_output_specs(graph: Graph, specs: Sequence[Spec]) -> Graph:
    if graph.output_specs == tuple(specs):
        return graph

    def converted(*inputs: Tensor) -> Tensors:
        return list(map(wrap, map(convert, replay(graph, list(map(read, inputs))), specs)))

    return trace_pure(converted, [var.spec for var in graph.inputs])


class _Carry:
    """The state of a loop as flat tensors."""

    def __init__(
        self, init: Any, caller: str, neighbours: Tensors = (), functions: Any = ()
    ) -> None:
        leaves, self.structure = trees.flatten(init)
        self.caller, self.functions = caller, functions  # the user's, which change it
        self.tensors = trees.to_tensors(leaves, f"{caller}: the carry", neighbours)
        self._is_number = [isinstance(leaf, int) for leaf in leaves]

    def flatten(self, new: Any, old: Tensors) -> list[Tensor]:
        """The leaves of the next carry."""
        leaves = trees.flatten_like(self.structure, new, f"{self.caller}: the next carry")
        return trees.to_tensors(leaves, f"{self.caller}: the carry", old)

    def adapt(self, results: Sequence[Spec]) -> bool:
        """Give initial values that were Python numbers the dtypes that the body turns them into.

        Returns whether any changed.
        """
        changed = False
        for index, (tensor, result) in enumerate(zip(self.tensors, results, strict=False)):
            spec = tensor._spec
            loose = Spec(spec.shape, spec.dtype, spec.device, spec.weak or self._is_number[index])
            if (common := _common_spec(loose, result)) is None:
                raise TypeError(
                    f"{self.caller}: the function turns a carry of {spec} into {result}. "
                    "Start it with the shape and dtype that it will keep"
                )
            if common is result and (result.weak, result.dtype) != (spec.weak, spec.dtype):
                self.tensors[index], self._is_number[index] = (
                    wrap(convert(read(tensor), result)),
                    False,
                )
                changed = True
        return changed


def _run_loop(
    step: Callable[..., Tensors],
    carry: _Carry,
    xs: Tensors,
    shape: dict[str, Any],
    segment: int = 0,
) -> tuple[list[Tensor], list[Tensor]]:
    """Trace `step` and apply the loop. Each tensor that `step` writes to is one more carry."""
    count, rows = len(carry.tensors), [x._spec.like(x.shape[1:]) for x in xs]
    while True:
        body = repeated_body(
            step, [x._spec for x in carry.tensors] + rows, carry.caller, *carry.functions
        )
        if not carry.adapt([var.spec for var in body.results]):
            break
    state = {key: write.before for key, write in body.writes.items()}
    for write in body.writes.values():
        before, after = write.before.spec, write.after.spec
        if (before.shape, before.dtype) != (after.shape, after.dtype):
            raise TypeError(f"{carry.caller}: a write in the body turns {before} into {after}")
        if before.device is not after.device:  # as a generator's first draw on a device does
            write_all([write.cell], [keep_history(write.before, convert(write.before, after))])
            return _run_loop(step, carry, xs, shape, segment)

    constants = {key: value for key, value in body.closure.items() if key not in state}
    (carried, row), (results, ys) = split(body.arguments, count), split(body.results, count)
    # What a step only hands on is a constant, whose gradient is a sum that is kept wide.
    moves = [result is not var for var, result in zip(carried, results, strict=True)]
    stays, given = [not flag for flag in moves], list(map(read, carry.tensors))
    starts, weights, fixed = chosen(given, moves), chosen(given, stays), chosen(carried, stays)
    carried, results = chosen(carried, moves), chosen(results, moves)
    inputs = carried + body.variables(state)
    graph = body.graph(
        inputs + row + fixed + body.variables(constants), results + body.final(body.writes) + ys
    )
    graph = _with_output_specs(graph, [var.spec for var in inputs + ys])
    operands = [*starts, *state.values(), *map(read, xs), *weights, *constants.values()]
    it = Loop(graph, len(inputs), len(xs), **shape)
    if not graph.outputs and not graph.has_effect:
        outputs = []
    elif segment:
        outputs = list(map(read, it.in_segments(list(map(wrap, operands)), segment)))
    elif context.current().trace is not None and it.is_short():
        outputs = list(map(read, it.unrolled(list(map(wrap, operands)))))
    else:
        outputs = bind(it.op, operands, it.params)
    ends, written, stacked = split(outputs, len(starts), len(state))
    commit_writes(body.writes.values(), written)
    final = [x if end is None else end for x, end in zip(given, spread(ends, moves), strict=True)]
    return list(map(wrap, final)), list(map(wrap, stacked))
