"""`grad`, `value_and_grad`, `vjp` and `jvp`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, Literal, TypeAlias, TypeVar, overload

import plugrad as pg
from plugrad.engine.aliasing.copies import of_same_kind
from plugrad.engine.autodiff import forward, reverse
from plugrad.engine.operands import SupportsArray
from plugrad.functions.arguments import as_ints
from plugrad.functions.tensor.tensor import Tensor
from plugrad.transforms import trees

if TYPE_CHECKING:
    from plugrad.transforms.signatures import (
        First,
        Gradient,
        GradientAndAux,
        Rest,
        ValueAndGradient,
    )

Result = TypeVar("Result")
Aux = TypeVar("Aux")
Pullback: TypeAlias = Callable[[Any], tuple[Any, ...]]
Scalar: TypeAlias = SupportsArray | float


def differentiable(leaves: Sequence[Any], caller: str) -> list[Tensor]:
    """The leaves as tensors that can carry a derivative."""
    tensors = trees.to_tensors(leaves, f"{caller}: the arguments to differentiate by")
    for tensor in tensors:
        if not tensor._spec.inexact:
            raise TypeError(
                f"{caller}: cannot differentiate by {tensor.dtype.name} values. "
                "Write 3.0 for 3, or convert with .astype(float)"
            )
    return tensors


def as_derivatives(
    leaves: Sequence[Any], primals: Sequence[Tensor], what: str
) -> list[Tensor | None]:
    """Tangents or cotangents as tensors that match their primals."""
    results: list[Tensor | None] = []
    for leaf, primal in zip(leaves, primals, strict=True):
        if leaf is None or not primal._spec.inexact:
            results.append(None)
            continue
        device = None if isinstance(leaf, Tensor) else primal.device
        tensor = pg.asarray(leaf, primal.dtype, device=device)
        if tensor.shape != primal.shape:
            raise ValueError(f"{what} has shape {tensor.shape}, but its primal has {primal.shape}")
        results.append(tensor)
    return results


def or_zeros(derivatives: Sequence[Tensor | None], primals: Sequence[Tensor]) -> list[Tensor]:
    """Make symbolic zeros real."""
    return [pg.zeros_like(x) if d is None else d for d, x in zip(derivatives, primals, strict=True)]


def _linearize(
    fun: Callable[..., Any], primals: Sequence[Any], has_aux: bool, caller: str
) -> tuple[Any, Callable[..., Any], Any]:
    leaves, structure = trees.flatten(tuple(primals))
    inputs = differentiable(leaves, caller)
    flat = trees.FlatFunction(fun, structure, caller, has_aux)
    results, pull = reverse.linearize(flat, inputs, [True] * len(inputs))
    outputs = results[: flat.count]

    def pullback(cotangent: Any, **options: bool) -> Any:
        given = trees.flatten_like(flat.structure, cotangent, f"{caller}: the cotangent")
        cotangents = as_derivatives(given, outputs, f"{caller}: a cotangent")
        gradients = pull(cotangents + [None] * (len(results) - flat.count), **options)
        return trees.rebuild(
            structure, list(map(of_same_kind, or_zeros(gradients, inputs), inputs))
        )

    return trees.rebuild(flat.structure, outputs), pullback, flat.aux(results)


@overload
def vjp(
    fun: Callable[..., Result], *primals: Any, has_aux: Literal[False] = False
) -> tuple[Result, Pullback]: ...
@overload
def vjp(
    fun: Callable[..., tuple[Result, Aux]], *primals: Any, has_aux: Literal[True]
) -> tuple[Result, Pullback, Aux]: ...
@overload
def vjp(fun: Callable[..., Any], *primals: Any, has_aux: bool) -> tuple[Any, ...]: ...
def vjp(fun: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Run `fun`, and return its result and a function from cotangents to a tuple of gradients.

    Args:
        primals: The arguments of `fun`: floating tensors, arrays or numbers, or pytrees of them.
        has_aux: Whether `fun` returns `(result, aux)`. Then `aux` is returned third.

    >>> y, pullback = pg.vjp(lambda a, b: a * b, 2.0, 5.0)
    >>> [gradient.item() for gradient in pullback(1.0)]
    [5.0, 2.0]
    """
    result, pullback, aux = _linearize(fun, primals, has_aux, "vjp")
    return (result, pullback, aux) if has_aux else (result, pullback)


@overload
def jvp(
    fun: Callable[..., Result],
    primals: Sequence[Any],
    tangents: Sequence[Any],
    has_aux: Literal[False] = False,
) -> tuple[Result, Result]: ...
@overload
def jvp(
    fun: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool
) -> tuple[Any, ...]: ...
def jvp(
    fun: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """Run `fun(*primals)`, and return its result and its derivative along `tangents`.

    Args:
        primals: A tuple of floating tensors, arrays or numbers, or of pytrees of them.
        tangents: A tuple of the same structure and shapes.
        has_aux: Whether `fun` returns `(result, aux)`. Then `aux` is returned third.

    >>> y, slope = pg.jvp(lambda x: x**3, (2.0,), (1.0,))
    >>> y.item(), slope.item()
    (8.0, 12.0)
    """
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError("jvp: primals and tangents must be tuples, as in jvp(f, (x,), (v,))")
    leaves, structure = trees.flatten(tuple(primals))
    inputs = differentiable(leaves, "jvp")
    directions = trees.flatten_like(structure, tuple(tangents), "jvp: the tangents")
    flat = trees.FlatFunction(fun, structure, "jvp", has_aux)
    results, pushed = forward.push(
        flat, inputs, as_derivatives(directions, inputs, "jvp: a tangent")
    )
    outputs = results[: flat.count]
    derivatives = or_zeros(pushed[: flat.count], outputs)
    pair = trees.rebuild(flat.structure, outputs), trees.rebuild(flat.structure, derivatives)
    return (*pair, flat.aux(results)) if has_aux else pair


def select_arguments(
    fun: Callable[..., Any], argnums: int | Sequence[int], args: Sequence[Any], kwargs: Any
) -> tuple[Callable[..., Any], list[Any]]:
    """`fun` as a function of the arguments at `argnums` alone, and those arguments."""
    numbers = as_ints(argnums)
    if not all(-len(args) <= number < len(args) for number in numbers):
        raise TypeError(f"argnums is {argnums}, but the call has {len(args)} positional arguments")
    positions = [number % len(args) for number in numbers]
    if len(set(positions)) < len(positions):
        raise ValueError(f"argnums {argnums} names an argument twice")

    def partial(*chosen: Any) -> Any:
        replaced = dict(zip(positions, chosen, strict=True))
        return fun(*(replaced.get(i, arg) for i, arg in enumerate(args)), **kwargs)

    return partial, [args[position] for position in positions]


@overload
def value_and_grad(
    fun: Callable[Concatenate[First, Rest], Scalar],
    argnums: Literal[0] = 0,
    has_aux: Literal[False] = False,
) -> ValueAndGradient[Rest, Tensor, First]: ...
@overload
def value_and_grad(
    fun: Callable[Concatenate[First, Rest], tuple[Scalar, Aux]],
    argnums: Literal[0] = 0,
    *,
    has_aux: Literal[True],
) -> ValueAndGradient[Rest, tuple[Tensor, Aux], First]: ...
@overload
def value_and_grad(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]: ...
def value_and_grad(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """A function that returns the value of `fun` and its gradient by the arguments at `argnums`.

    Args:
        fun: Returns a real scalar.
        argnums: The position of an argument, or a tuple of them for a tuple of gradients. Each
            is a floating tensor, array or number, or a pytree of these, and so is its gradient.
        has_aux: Whether `fun` returns `(value, aux)`. The result is then
            `((value, aux), gradient)`.

    >>> value, slope = pg.value_and_grad(lambda x: x**3)(2.0)
    >>> value.item(), slope.item()
    (8.0, 12.0)
    """
    if not callable(fun):
        raise TypeError(
            f"grad takes a function, as in grad(f)(x), not a {type(fun).__name__}. "
            "For a result that is already computed, use .backward() or pg.autograd.grad"
        )

    @functools.wraps(fun, updated=())
    def value_and_gradient(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        partial, chosen = select_arguments(fun, argnums, args, kwargs)
        value, pullback, aux = _linearize(partial, chosen, has_aux, "grad")
        if not isinstance(value, Tensor) or value.ndim or value._spec.kind == "c":
            got = value._spec if isinstance(value, Tensor) else f"a {type(value).__name__}"
            raise TypeError(
                f"grad: the function must return a real scalar, not {got}. Reduce the result, "
                "pass has_aux=True to return more, or use vjp or jacrev"
            )
        gradients = pullback(1, free=True)
        gradient = gradients if isinstance(argnums, Sequence) else gradients[0]
        return ((value, aux) if has_aux else value), gradient

    return value_and_gradient


@overload
def grad(
    fun: Callable[Concatenate[First, Rest], Scalar],
    argnums: Literal[0] = 0,
    has_aux: Literal[False] = False,
) -> Gradient[Rest, First]: ...
@overload
def grad(
    fun: Callable[Concatenate[First, Rest], tuple[Scalar, Aux]],
    argnums: Literal[0] = 0,
    *,
    has_aux: Literal[True],
) -> GradientAndAux[Rest, Aux, First]: ...
@overload
def grad(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]: ...
def grad(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that returns the gradient of `fun` by the arguments at `argnums`.

    Args:
        fun: Returns a real scalar.
        argnums: The position of an argument, or a tuple of them for a tuple of gradients. Each
            is a floating tensor, array or number, or a pytree of these, and so is its gradient.
        has_aux: Whether `fun` returns `(value, aux)`. The result is then `(gradient, aux)`.

    >>> loss = lambda params, x: (params["w"] * x).sum() ** 2
    >>> pg.grad(loss)({"w": pg.ones(2)}, np.array([1.0, 2.0]))
    {'w': tensor([ 6., 12.], dtype=float64)}
    >>> pg.grad(pg.grad(lambda x: x**3))(2.0).item()
    12.0
    """
    both = value_and_grad(fun, argnums, has_aux)

    @functools.wraps(fun, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, result = both(*args, **kwargs)
        return (result, value[1]) if has_aux else result

    return gradient


def stop_gradient(x: Result) -> Result:
    """The same pytree, but constant to every derivative.

    >>> pg.grad(lambda x: x * pg.stop_gradient(x))(3.0).item()
    3.0
    """
    return trees.tree_map(lambda leaf: leaf.detach() if isinstance(leaf, Tensor) else leaf, x)
