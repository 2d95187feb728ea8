"""Pytrees at the boundary of a transform."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import optree

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.engine.aliasing.copies import as_scalar
from plugrad.engine.cell import wrap
from plugrad.engine.dispatch import device_among
from plugrad.engine.host import literal
from plugrad.engine.plugins.selection import default_device
from plugrad.engine.sizes.size import FreeNumber
from plugrad.engine.spec import Device, Spec
from plugrad.functions.tensor.tensor import Tensor

NAMESPACE = "plugrad"
TreeDef = optree.PyTreeSpec

# A function may depend on the order of a dict, so that order is part of its structure.
_keep_dict_order = optree.dict_insertion_ordered(True, namespace=NAMESPACE)
_keep_dict_order.__enter__()


def tree_flatten(tree: Any) -> tuple[list[Any], TreeDef]:
    """The leaves of nested tuples, lists and dicts, and the structure that holds them.

    Dicts keep their insertion order, where JAX sorts them.

    >>> pg.tree_flatten({"b": 1, "a": (2, None)})[0]
    [1, 2]
    """
    return optree.tree_flatten(tree, namespace=NAMESPACE)


flatten = tree_flatten


def tree_unflatten(structure: TreeDef, leaves: Iterable[Any]) -> Any:
    """Put leaves back into a structure from `tree_flatten`.

    >>> pg.tree_unflatten(pg.tree_flatten({"w": 0, "b": [0]})[1], "xy")
    {'w': 'x', 'b': ['y']}
    """
    return structure.unflatten(leaves)


def tree_leaves(tree: Any) -> list[Any]:
    """The leaves of nested tuples, lists and dicts. None holds no leaves.

    >>> pg.tree_leaves([1, {"a": 2, "b": None}])
    [1, 2]
    """
    return optree.tree_leaves(tree, namespace=NAMESPACE)


def tree_map(function: Callable[..., Any], tree: Any, *rest: Any) -> Any:
    """Apply `function` to the leaves of nested tuples, lists and dicts of the same structure.

    Args:
        function: Takes a leaf of `tree`, and the matching one from each of `rest`.

    >>> pg.tree_map(lambda w, g: w - g, {"w": 3, "b": [2]}, {"w": 1, "b": [1]})
    {'w': 2, 'b': [1]}
    """
    return optree.tree_map(function, tree, *rest, namespace=NAMESPACE)


def flatten_like(structure: TreeDef, tree: Any, what: str) -> list[Any]:
    """The leaves of `tree`, which must have the given structure."""
    try:
        return structure.flatten_up_to(tree)
    except ValueError as error:
        raise TypeError(f"{what} must have the structure {structure}: {error}") from None


def spread_prefix(prefix: Any, structure: TreeDef, only_none: bool = False) -> list[Any]:
    """For each leaf of `structure`, the leaf of `prefix` above it, None counting as a leaf.

    With `only_none`, no other leaf may stand for a whole subtree. Raises ValueError on a mismatch.
    """
    entries, outline = optree.tree_flatten(prefix, lambda x: x is None, namespace=NAMESPACE)
    subtrees = outline.flatten_up_to(structure.unflatten(range(structure.num_leaves)))
    by_leaf = {}
    for entry, subtree in zip(entries, subtrees, strict=True):
        if only_none and entry is not None and not isinstance(subtree, int):
            raise ValueError("a leaf stands for a subtree")
        by_leaf.update(dict.fromkeys(tree_leaves(subtree), entry))
    return [by_leaf[leaf] for leaf in range(structure.num_leaves)]


def is_array(leaf: Any) -> bool:
    """Whether `leaf` is a tensor or an array or NumPy scalar that can become one."""
    return isinstance(leaf, Tensor | np.ndarray | np.generic) or hasattr(type(leaf), "__dlpack__")


def is_mutable_array(leaf: Any) -> bool:
    is_others = is_array(leaf) and not isinstance(leaf, Tensor | np.generic)
    return is_others and not type(leaf).__module__.startswith("jax")


def write_to_array(array: Any, tensor: Tensor) -> None:
    """Pass on what a function wrote to the tensor that stood for another library's array."""
    if isinstance(array, np.ndarray):
        array[...] = np.asarray(tensor.detach())
    else:
        library = sys.modules[type(array).__module__.partition(".")[0]]
        array[...] = library.from_dlpack(tensor.detach())


def to_tensors(leaves: Sequence[Any], what: str, neighbours: Sequence[Any] = ()) -> list[Tensor]:
    """Numbers and arrays as tensors. A Python float stays weak, as it would be untransformed."""
    if all(isinstance(leaf, Tensor) for leaf in leaves):
        return list(leaves)
    device = device_among([*leaves, *neighbours]) or default_device()
    return [_to_tensor(leaf, device, what) for leaf in leaves]


def _to_tensor(leaf: Any, device: Device, what: str) -> Tensor:
    if isinstance(leaf, Tensor):
        return leaf
    if type(leaf) in (float, complex, FreeNumber):
        return wrap(literal(leaf, Spec((), dtypes.as_dtype(leaf.__class__), device, weak=True)))
    if not is_array(leaf) and not isinstance(leaf, int):
        hint = ". Pass dict(model.named_parameters()), and run it with nn.functional_call"
        raise TypeError(
            f"{what} must be tensors, arrays or numbers, alone or in tuples, lists and dicts; "
            f"got {type(leaf).__name__}{hint if hasattr(leaf, 'named_parameters') else ''}"
        )
    return from_array(leaf, device)


def from_array(leaf: Any, device: Device) -> Tensor:
    """An array as a tensor. A NumPy scalar or an int stays a value, which `+=` replaces."""
    tensor = pg.asarray(leaf, device=device)
    return as_scalar(tensor) if isinstance(leaf, np.generic | int) else tensor


def adopt(tree: Any, floats: bool = True) -> Any:
    """`tree` with its arrays, and with `floats` its Python floats, as tensors."""
    leaves, structure = flatten(tree)
    device = device_among(leaves) or default_device()
    return structure.unflatten(
        _to_tensor(leaf, device, "") if is_array(leaf) or (floats and type(leaf) is float) else leaf
        for leaf in leaves
    )


def strong(tensor: Tensor) -> Tensor:
    """A transform's result is an ordinary tensor, even if only Python floats went into it."""
    return tensor.astype(tensor.dtype) if tensor._spec.weak else tensor


def rebuild(structure: TreeDef, tensors: Sequence[Tensor]) -> Any:
    return structure.unflatten(map(strong, tensors))


class FlatFunction:
    """A function of pytrees as a function of flat tensors. It keeps its result's structure."""

    def __init__(
        self, function: Callable[..., Any], structure: TreeDef, caller: str, has_aux: bool = False
    ) -> None:
        self._function, self._in_structure = function, structure
        self._caller, self._has_aux = caller, has_aux

    def __call__(self, *tensors: Tensor) -> list[Tensor]:
        result = self._function(*self._in_structure.unflatten(tensors))
        aux = None
        if self._has_aux:
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise TypeError(f"{self._caller}: with has_aux, return a pair (result, aux)")
            result, aux = result
        leaves, self.structure = flatten(result)
        self._aux_leaves, self._aux_structure = flatten(aux)
        self.count = len(leaves)
        outputs = to_tensors(leaves, f"{self._caller}: the function's results")
        return outputs + [leaf for leaf in self._aux_leaves if isinstance(leaf, Tensor)]

    def aux(self, outputs: Sequence[Tensor]) -> Any:
        """The auxiliary result, given all the flat outputs."""
        tensors = map(strong, outputs[self.count :])
        return self._aux_structure.unflatten(
            next(tensors) if isinstance(leaf, Tensor) else leaf for leaf in self._aux_leaves
        )
