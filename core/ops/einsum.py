"""Einstein summation as a sequence of matrix products, in the order that opt_einsum picks."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, NamedTuple

import plugrad as pg
from plugrad.engine.kinds import promote_all
from plugrad.engine.op import Op
from plugrad.engine.sizes.asking import typical
from plugrad.engine.spec import Shape
from plugrad.ops.rounding import OfProducts

if TYPE_CHECKING:
    from plugrad import Tensor

_SUBSCRIPT = re.compile(r"([^\W\d_]*)(\.\.\.)?([^\W\d_]*)")
_PRIVATE_USE = 0xE000  # code points that are not letters, to name the axes of an ellipsis


class _Term(NamedTuple):
    """An operand, with one label for each axis."""

    labels: str
    x: Tensor


def _split(subscript: str) -> tuple[str, bool, str]:
    match = _SUBSCRIPT.fullmatch(subscript)
    if match is None:
        raise ValueError(f"a subscript is letters and at most one '...', not {subscript!r}")
    return match[1], bool(match[2]), match[3]


def _ellipsis_labels(count: int) -> str:
    """Numbered from the right, as broadcasting aligns axes."""
    return "".join(chr(_PRIVATE_USE + index) for index in reversed(range(count)))


def _parse(subscripts: str, shapes: Sequence[Shape]) -> tuple[list[str], str]:
    """The labels of each operand and of the result, with every ellipsis written out."""
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    if left.count(",") + 1 != len(shapes):
        raise ValueError(f"{subscripts!r} has {left.count(',') + 1} operand(s), got {len(shapes)}")
    inputs, widest = [], 0
    for subscript, shape in zip(left.split(","), shapes, strict=True):
        head, has_ellipsis, tail = _split(subscript)
        unnamed = len(shape) - len(head + tail)
        if unnamed < 0 or (unnamed and not has_ellipsis):
            raise ValueError(f"subscript {subscript!r} does not fit shape {shape}")
        inputs.append(head + _ellipsis_labels(unnamed) + tail)
        widest = max(widest, unnamed)
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    head, has_ellipsis, tail = _split(right)
    if widest and not has_ellipsis:
        raise ValueError(f"the result of {subscripts!r} needs a '...' for the unnamed axes")
    for label in head + tail:
        if right.count(label) > 1 or label not in left:
            raise ValueError(f"result label {label!r} must appear once there, and in an operand")
    return inputs, head + _ellipsis_labels(widest) + tail


def _take_diagonals(labels: str, x: Tensor) -> _Term:
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            first, last = labels.index(label), labels.rindex(label)
            if x.shape[first] != x.shape[last]:
                raise ValueError(f"label {label!r} repeats on unequal axes of shape {x.shape}")
            x = pg.diagonal(x, 0, first, last)
            labels = labels[:first] + labels[first + 1 : last] + labels[last + 1 :] + label
    return _Term(labels, x)


def _label_sizes(terms: Sequence[_Term]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for labels, x in terms:
        for label, size in zip(labels, x.shape, strict=True):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                name = label if label.isalpha() else "..."
                raise ValueError(f"label {name!r} has both length {sizes[label]} and {size}")
    return sizes


def _keep(term: _Term, wanted: Collection[str]) -> _Term:
    """Sum over every other label."""
    labels, x = term
    axes = [axis for axis, label in enumerate(labels) if label not in wanted]
    kept = "".join(label for label in labels if label in wanted)
    return _Term(kept, pg.sum(x, axes, x.dtype)) if axes else term


def _arrange(term: _Term, labels: str) -> Tensor:
    return pg.permute_dims(term.x, [term.labels.index(label) for label in labels])


def _contract(a: _Term, b: _Term, wanted: str, sizes: dict[str, int]) -> _Term:
    """One stack of matrix products, which sums over the shared labels that are not `wanted`."""
    a, b = _keep(a, wanted + b.labels), _keep(b, wanted + a.labels)
    stack = "".join(label for label in a.labels if label in b.labels and label in wanted)
    inner = "".join(label for label in a.labels if label not in wanted)
    rows = "".join(label for label in a.labels if label not in b.labels)
    columns = "".join(label for label in b.labels if label not in a.labels)

    def as_matrices(term: _Term, *groups: str) -> Tensor:
        groups = (stack, *groups) if stack else groups
        shape = [math.prod(sizes[label] for label in group) for group in groups]
        return _arrange(term, "".join(groups)).reshape(shape)

    left, right = as_matrices(a, rows, inner), as_matrices(b, inner, columns)
    labels = stack + rows + columns
    product = left @ right if inner else left * right
    return _Term(labels, product.reshape([sizes[label] for label in labels]))


def _contraction_order(terms: Sequence[_Term], output: str) -> Sequence[Sequence[int]]:
    if len(terms) <= 2:
        return [range(len(terms))]
    import opt_einsum

    equation = ",".join(term.labels for term in terms) + "->" + output
    shapes = (tuple(map(typical, term.x.shape)) for term in terms)
    return opt_einsum.contract_path(equation, *shapes, shapes=True)[0]


def rearranged(x: Tensor, subscripts: str) -> Tensor | None:
    """The einsum of `x` alone as a view, unless it sums over something."""
    einsum.plan([x._spec.like()], (("subscripts", subscripts),))  # to raise in the op's words
    (labels,), output = _parse(subscripts, [x.shape])
    if set(labels) != set(output) or not output:
        return None
    return _arrange(_take_diagonals(labels, x), output)


def _decompose(*operands: Tensor, subscripts: str) -> Tensor:
    inputs, output = _parse(subscripts, [x.shape for x in operands])
    terms = list(map(_take_diagonals, inputs, operands))
    sizes = _label_sizes(terms)
    # An axis that merely broadcasts is dropped, so that each label has one length.
    terms = [
        _keep(term, [c for c, n in zip(term.labels, term.x.shape, strict=True) if n == sizes[c]])
        for term in terms
    ]
    for positions in _contraction_order(terms, output):
        merged, *group = (terms.pop(position) for position in sorted(positions, reverse=True))
        while group:
            other = group.pop()
            wanted = output + "".join(term.labels for term in (*terms, *group))
            merged = _contract(other, merged, wanted, sizes)
        terms.append(merged)
    return _arrange(_keep(terms[0], output), output)


einsum: Op = OfProducts("einsum", _decompose, promote=promote_all)
