"""What a loop is: a body, and how its operands and results are laid out."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import plugrad as pg
from plugrad.engine.catalog import get_op
from plugrad.engine.cell import wrap
from plugrad.engine.graph.evaluate import evaluate
from plugrad.engine.graph.ir import Graph
from plugrad.engine.graph.trace import trace_pure
from plugrad.engine.op import Op, Tensors
from plugrad.engine.plan import Params
from plugrad.engine.sizes.asking import is_free
from plugrad.engine.spec import Spec
from plugrad.functions.tensor.tensor import Tensor
from plugrad.transforms import trees
from plugrad.transforms.body import Body
from plugrad.transforms.control.derive import Flags, specs_of, split

Step = Callable[[list[Tensor], list[Tensor], list[Tensor]], Tensors]


class Loop(NamedTuple):
    """`body` maps (*carries, *one row of each sequence, *constants) to (*carries, *rows).

    | `length` | `is_bounded` | It runs |
    |---|---|---|
    | a number | no | once for each row |
    | None | no | while the first carry is true. There are no sequences or rows |
    | a number | yes | while the first carry is true and the second is the position of a row |

    The body of a bounded loop moves that position on by one. Rows that it does not visit are
    unspecified, and only ever pass to other loops that do not visit them either.
    """

    body: Graph
    carries: int
    sequences: int = 0
    length: int | None = None
    reverse: bool = False
    is_bounded: bool = False

    @property
    def op(self) -> Op:
        return get_op("bounded_loop" if self.is_bounded else "loop")

    @property
    def params(self) -> Params:
        return tuple(self._asdict().items())[:-1]

    @property
    def stride(self) -> int:
        return -1 if self.reverse else 1

    @property
    def result_specs(self) -> list[Spec]:
        carries, rows = split(self.body.output_specs, self.carries)
        return [*carries, *(row.like((self.length or 0, *row.shape)) for row in rows)]

    def split(self, operands: Sequence[Any]) -> list[list[Any]]:
        """Into carries, sequences and constants."""
        return split(operands, self.carries, self.sequences)

    def settle(self, flags: Flags, step: Callable[[Flags], Flags]) -> tuple[Flags, Flags]:
        """Spread a property of operands through the carries, for any number of steps.

        Returns which of the body's inputs, and which of its outputs, may have it.
        """
        count = self.carries
        while True:
            results = step(flags)
            carries = list(map(operator.or_, flags[:count], results[:count]))
            if carries == list(flags[:count]):
                return flags, [*carries, *results[count:]]
            flags = [*carries, *flags[count:]]

    def apply(self, operands: Tensors) -> list[Tensor]:
        return self.op.apply(*operands, **dict(self.params))

    def run(self, step: Step, carry: Tensors, xs: Tensors, constants: Tensors) -> list[Tensor]:
        """Apply a loop like this one with another body."""
        shape = self._replace(carries=len(carry), sequences=len(xs))
        specs = [*specs_of(carry), *(x._spec.like(x.shape[1:]) for x in xs), *specs_of(constants)]
        body = trace_pure(lambda *inputs: step(*shape.split(inputs)), specs)
        return shape._replace(body=body).apply([*carry, *xs, *constants])

    def is_short(self) -> bool:
        """Whether the backend would rather compile every step than a loop."""
        limits = [equation.plan.device.backend.unroll_limit for equation in self.body.equations]
        steps = 0 if self.is_bounded or is_free(self.length) else self.length or 0
        return 0 < steps * len(limits) <= min(limits, default=0)

    def unrolled(self, operands: Tensors) -> list[Tensor]:
        """The op's results, from the body's own ops repeated for each step."""
        carry, xs, constants = self.split(operands)
        rows = []
        for index in range(self.length or 0)[:: self.stride]:
            results = evaluate(self.body, [*carry, *(x[index] for x in xs), *constants])
            carry, row = split(results, self.carries)
            rows.append(row)
        return [*carry, *map(pg.stack, zip(*rows[:: self.stride], strict=True))]

    def in_segments(self, operands: Tensors, size: int) -> list[Tensor]:
        """The results of a scan, from a scan over scans of `size` steps.

        Reverse mode recomputes an inner loop, so it keeps one carry for each segment.
        """
        carry, xs, constants = self.split(operands)
        count, rest = divmod(self.length or 0, size)
        whole, ragged = slice(None, count * size), slice(count * size, None)
        if self.reverse:
            whole, ragged = slice(rest, None), slice(None, rest)
        segments = [x[whole].reshape((count, size, *x.shape[1:])) for x in xs]
        inner = self._replace(length=size)
        results = self._replace(length=count).run(
            lambda carry, xs, constants: inner.apply([*carry, *xs, *constants]),
            carry,
            segments,
            constants,
        )
        carry, ys = split(results, self.carries)
        ys = [y.flatten(0, 1) for y in ys]
        if rest:
            last = self._replace(length=rest).apply([*carry, *(x[ragged] for x in xs), *constants])
            carry, more = split(last, self.carries)
            ys = [pg.concat(pair[:: self.stride]) for pair in zip(ys, more, strict=True)]
        return [*carry, *ys]


def at_most(
    steps: int, step: Callable[..., Tensors], carry: Tensors, constants: Tensors
) -> Tensors:
    """Repeat `step(*carry, *constants)` while the first carry is true, `steps` times at most."""

    def counted(state: list[Tensor], _: list[Tensor], constants: list[Tensor]) -> Tensors:
        going, *rest = step(state[0], *state[2:], *constants)
        return [going, state[1] + 1, *rest]

    start = [carry[0], pg.zeros((), pg.int64, device=carry[0].device), *carry[1:]]
    going, _, *rest = Loop(Graph([], [], []), 0, 0, steps, is_bounded=True).run(
        counted, start, [], constants
    )
    return [going, *rest]


def recorded_while(
    going: Callable[[Any], Tensor], step: Callable[[Any], tuple[Any, Any]], start: Any, room: int
) -> tuple[Any, Tensor, Any]:
    """Repeat `state, row = step(state)` while `going(state)`, `room` times at most.

    Returns the state, the count and the stacked rows, of which the spare ones are unspecified.
    All are pytrees of tensors. The functions may read tensors from outside, but write to none.
    """
    leaves, structure = trees.flatten(start)
    row_structures = []

    def flat(_: Tensor, count: Tensor, *state: Tensor) -> Tensors:
        following, row = step(structure.unflatten(state))
        rows, row_structure = trees.flatten(row)
        row_structures.append(row_structure)
        leaves = trees.flatten_like(structure, following, "the next state")
        return [going(following), count + 1, *leaves, *rows]

    carry = [going(start), pg.zeros((), pg.int64, device=leaves[0].device), *leaves]
    body = Body(flat, specs_of(carry), "while_loop")
    it = Loop(body.closed(), len(carry), 0, room, is_bounded=True)
    (_, count, *state), rows = split(
        it.apply([*carry, *map(wrap, body.closure.values())]), len(carry)
    )
    return structure.unflatten(state), count, row_structures[0].unflatten(rows)
