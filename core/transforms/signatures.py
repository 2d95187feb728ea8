"""The types of the functions that `grad` and `value_and_grad` return. Only type checkers read it.

A gradient has the type of the first argument, except that a number or an array gives a tensor.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeAlias, overload

from plugrad.engine.operands import SupportsArray
from plugrad.functions.tensor.tensor import Tensor

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    First = TypeVar("First", contravariant=True, default=Any)  # a lambda does not say
    Rest = ParamSpec("Rest")
    Extra = TypeVar("Extra", covariant=True)
    Tree = TypeVar("Tree")
    Leaf: TypeAlias = SupportsArray | complex

    class Gradient(Generic[Rest, First]):
        @overload
        def __call__(
            self: Gradient[Rest, Tensor], x: Leaf, /, *args: Rest.args, **kwargs: Rest.kwargs
        ) -> Tensor: ...
        @overload
        def __call__(
            self: Gradient[Rest, Tree], x: Tree, /, *args: Rest.args, **kwargs: Rest.kwargs
        ) -> Tree: ...
        def __call__(self, x: Any, /, *args: Any, **kwargs: Any) -> Any: ...

    class GradientAndAux(Generic[Rest, Extra, First]):
        @overload
        def __call__(
            self: GradientAndAux[Rest, Extra, Tensor],
            x: Leaf,
            /,
            *args: Rest.args,
            **kwargs: Rest.kwargs,
        ) -> tuple[Tensor, Extra]: ...
        @overload
        def __call__(
            self: GradientAndAux[Rest, Extra, Tree],
            x: Tree,
            /,
            *args: Rest.args,
            **kwargs: Rest.kwargs,
        ) -> tuple[Tree, Extra]: ...
        def __call__(self, x: Any, /, *args: Any, **kwargs: Any) -> Any: ...

    class ValueAndGradient(Generic[Rest, Extra, First]):
        @overload
        def __call__(
            self: ValueAndGradient[Rest, Extra, Tensor],
            x: Leaf,
            /,
            *args: Rest.args,
            **kwargs: Rest.kwargs,
        ) -> tuple[Extra, Tensor]: ...
        @overload
        def __call__(
            self: ValueAndGradient[Rest, Extra, Tree],
            x: Tree,
            /,
            *args: Rest.args,
            **kwargs: Rest.kwargs,
        ) -> tuple[Extra, Tree]: ...
        def __call__(self, x: Any, /, *args: Any, **kwargs: Any) -> Any: ...
