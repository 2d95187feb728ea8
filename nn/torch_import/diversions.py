"""The functions of PyTorch's that pass no hook, and must do something else for our tensors.

Programs hold them under names of their own, so each keeps its identity and gets other code.
"""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any, NoReturn

import torch
import torch.utils.checkpoint
from torch._higher_order_ops.associative_scan import associative_scan

import plugrad as pg
from plugrad._internal import attempt, hides_values
from plugrad.nn.torch_import import crossing
from plugrad.nn.torch_import.interception import inside, outside
from plugrad.nn.torch_import.scope import scope


def _divert(function: Any, substitute: Callable[..., Any]) -> None:
    """Have `function` call `substitute` while PyTorch's code runs on our tensors."""
    code = function.__code__
    plain = types.FunctionType(
        code, function.__globals__, None, function.__defaults__, function.__closure__
    )
    plain.__kwdefaults__ = function.__kwdefaults__

    def choose() -> Callable[..., Any]:
        return plain if scope.device is None else substitute

    function.__signature__ = inspect.signature(function)
    function.__kwdefaults__ = {**(function.__kwdefaults__ or {}), "_plugrad_choice": choose}
    function.__code__ = _relay(len(code.co_freevars)).replace(
        co_filename=code.co_filename, co_name=code.co_name
    )


def _relay(cells: int) -> types.CodeType:
    """Code that passes a call on. To go into a function, it must close over as many variables."""
    names = ", ".join(f"cell{number}" for number in range(cells))
    text = f"lambda {names}: lambda *args, _plugrad_choice, **kwargs: "
    text += f"_plugrad_choice()(*args, **kwargs) if _plugrad_choice else [{names}]"
    code: types.CodeType = eval(text)(*range(cells)).__code__
    return code


def _as_ours(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: crossing.call(function, args)


_CHECKPOINT_OPTIONS = inspect.signature(torch.utils.checkpoint.checkpoint).parameters


def _checkpoint(function: Any = None, *args: Any, **kwargs: Any) -> Any:
    if function is None:
        return lambda function: functools.partial(_checkpoint, function, **kwargs)
    named = {name: x for name, x in kwargs.items() if name not in _CHECKPOINT_OPTIONS}
    if not torch.is_grad_enabled():
        return function(*args, **named)
    device, results = scope.device, []
    assert device is not None

    def run() -> None:
        """Every tensor that outlives it, as its results do, is one of the checkpoint's."""
        results.append(inside(lambda: function(*args, **named), device))

    try:
        outside(lambda: attempt(pg.checkpoint(run), [function, *args, *named.values()]))
    except pg.TraceError:  # it reads values or sets hooks, so its results must be kept after all
        return function(*args, **named)
    return results.pop()


def _cond(pred: Any, true_fn: Any, false_fn: Any, operands: Any = ()) -> Any:
    def run(pred: Any, operands: Any) -> Any:
        return pg.cond(pg.all(pred), _as_ours(true_fn), _as_ours(false_fn), *operands)

    if not hides_values() or not isinstance(pred, torch.Tensor):
        return (true_fn if pred else false_fn)(*operands)
    return crossing.call_back(run, (pred, operands))


def _while_loop(cond_fn: Any, body_fn: Any, carried_inputs: Any) -> Any:
    def run(carried: tuple[Any, ...]) -> Any:
        return pg.while_loop(
            lambda state: pg.all(crossing.call(cond_fn, state)),
            lambda state: tuple(crossing.call(body_fn, state)),
            carried,
        )

    return crossing.call_back(run, (tuple(carried_inputs),))


def _associative_scan(
    combine_fn: Any, xs: Any, dim: int, reverse: bool = False, combine_mode: Any = None
) -> Any:
    """PyTorch's goes through its own `vmap`, which fixes every size."""

    def run(xs: Any) -> Any:
        def turned(tree: Any) -> Any:
            return pg.tree_map(lambda x: x[::-1], tree) if reverse else tree

        rows = turned(pg.tree_map(lambda x: pg.moveaxis(x, dim, 0), xs))
        rest = pg.tree_map(lambda x: x[1:], rows)
        first = pg.tree_map(lambda x: x[0], rows)
        _, later = pg.scan(lambda a, b: (crossing.call(combine_fn, (a, b)),) * 2, first, rest)
        found = turned(pg.tree_map(lambda x, y: pg.concat([x[None], y]), first, later))
        return pg.tree_map(lambda x: pg.moveaxis(x, 0, dim), found)

    return crossing.call_back(run, (xs,))


def _refuse_seed(seed: int) -> NoReturn:
    raise NotImplementedError(
        "an imported module draws from plugrad's generator, which torch.manual_seed does not "
        "reach. Call pg.manual_seed before it, or pass a torch.Generator to each draw"
    )


def install() -> None:
    _divert(torch.utils.checkpoint.checkpoint, _checkpoint)
    _divert(torch.compiler.is_compiling, hides_values)
    _divert(torch.cond, _cond)
    _divert(torch.while_loop, _while_loop)
    _divert(associative_scan, _associative_scan)
    _divert(torch.manual_seed, _refuse_seed)
