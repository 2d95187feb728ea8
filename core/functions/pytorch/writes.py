"""PyTorch's Tensor methods that write, in place or to a copy."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

from plugrad.engine.operands import ArrayLike
from plugrad.functions.pytorch import scatters
from plugrad.functions.supplied import Supplied
from plugrad.functions.tensor.in_place import InPlace

if TYPE_CHECKING:
    from plugrad import Tensor


def _one_of(src: ArrayLike | None, value: ArrayLike | None) -> ArrayLike:
    given = [x for x in (src, value) if x is not None]
    if len(given) != 1:
        raise TypeError("scatter: give either src or value")
    return given[0]


class TorchWrites(InPlace):
    """The part of Tensor that has PyTorch's names for writing."""

    __slots__ = ()

    def masked_fill(self: Any, mask: ArrayLike, value: ArrayLike) -> Tensor:
        """A copy with `value` wherever `mask` is true."""
        return scatters.masked_fill(self, mask, value)

    def masked_fill_(self, mask: ArrayLike, value: ArrayLike) -> Self:
        """`masked_fill` in place."""
        return self._write_back(scatters.masked_fill, mask, value)

    def masked_scatter(self: Any, mask: ArrayLike, source: ArrayLike) -> Tensor:
        """A copy with the elements of `source`, in order, wherever `mask` is true."""
        return scatters.masked_scatter(self, mask, source)

    def masked_scatter_(self, mask: ArrayLike, source: ArrayLike) -> Self:
        """`masked_scatter` in place."""
        return self._write_back(scatters.masked_scatter, mask, source)

    def scatter(
        self: Any,
        dim: int,
        index: ArrayLike,
        src: ArrayLike | None = None,
        *,
        value: ArrayLike | None = None,
    ) -> Tensor:
        """A copy with `src` written at `index` along `dim`: the inverse of `gather`."""
        return scatters.scatter(self, dim, index, _one_of(src, value))

    def scatter_(
        self,
        dim: int,
        index: ArrayLike,
        src: ArrayLike | None = None,
        *,
        value: ArrayLike | None = None,
    ) -> Self:
        """`scatter` in place."""
        return self._write_back(scatters.scatter, dim, index, _one_of(src, value))

    def scatter_add(self: Any, dim: int, index: ArrayLike, src: ArrayLike) -> Tensor:
        """A copy with `src` added at `index` along `dim`."""
        return scatters.scatter_add(self, dim, index, src)

    def scatter_add_(self, dim: int, index: ArrayLike, src: ArrayLike) -> Self:
        """`scatter_add` in place."""
        return self._write_back(scatters.scatter_add, dim, index, src)

    def index_add(
        self: Any, dim: int, index: ArrayLike, source: ArrayLike, *, alpha: complex = 1
    ) -> Tensor:
        """A copy with the slices of `alpha * source` added at `index` along `dim`."""
        return scatters.index_add(self, dim, index, source, alpha)

    def index_add_(
        self, dim: int, index: ArrayLike, source: ArrayLike, *, alpha: complex = 1
    ) -> Self:
        """`index_add` in place."""
        return self._write_back(scatters.index_add, dim, index, source, alpha)

    def normal_(self, mean: float = 0.0, std: float = 1.0, *, generator: Any = None) -> Tensor:
        """Fill with Gaussian draws."""
        return self._fill_at_random(generator, "normal", mean, std)

    def uniform_(self, low: float = 0.0, to: float = 1.0, *, generator: Any = None) -> Tensor:
        """Fill with draws from [low, to)."""
        return self._fill_at_random(generator, "uniform", low, to)

    def _fill_at_random(self: Any, generator: Any, distribution: str, *parameters: float) -> Tensor:
        source = generator or Supplied.random.default_generator()
        return self._overwrite(source._filling(self._spec, distribution, parameters))
