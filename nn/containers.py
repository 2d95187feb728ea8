"""Modules that hold other modules, or parameters, by position or by key."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, MutableMapping, MutableSequence
from typing import Any, ClassVar, Self

from plugrad import Tensor
from plugrad.nn.module import Module
from plugrad.nn.parameter import Parameter


class _Container(Module):
    """Keeps its items as attributes, where `Module` finds them."""

    _holds: ClassVar[type] = Module

    def _items(self) -> dict[str, Any]:
        return dict(self._own(self._holds))

    def _checked(self, item: Any) -> Any:
        if self._holds is Parameter and type(item) is Tensor:
            return Parameter(item)
        if not isinstance(item, self._holds):
            hint = f"; write {item.__name__}()" if isinstance(item, type) else ""
            if isinstance(item, list | tuple) and isinstance(self, Sequential):
                hint = "; write Sequential(*layers)"
            raise TypeError(
                f"{type(self).__name__} holds {self._holds.__name__}s, "
                f"not a {type(item).__name__}{hint}"
            )
        return item

    def __len__(self) -> int:
        return len(self._items())


class _List(_Container, MutableSequence[Any]):
    def __iter__(self) -> Iterator[Any]:
        return iter(self._items().values())

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, slice):
            return list(self)[index]
        return self._from_items(list(self._items().items())[index])

    def _from_items(self, items: list[tuple[str, Any]]) -> Any:
        kind = ModuleList if self._holds is Module else ParameterList
        return kind(item for _, item in items)

    def __setitem__(self, index: Any, item: Any) -> None:
        setattr(self, list(self._items())[index], self._checked(item))

    def __delitem__(self, index: Any) -> None:
        items = list(self)
        del items[index]
        self._renumber(items)

    def _renumber(self, items: list[Any]) -> None:
        for name in self._items():
            delattr(self, name)
        self.extend(items)

    def insert(self, index: int, value: Any) -> None:
        """Add an item before position `index`."""
        items = list(self)
        items.insert(index, self._checked(value))
        self._renumber(items)

    def append(self, value: Any) -> Self:  # type: ignore[override]
        """Add an item at the end."""
        position = len(self)
        while hasattr(self, str(position)):  # a slice of a Sequential keeps its numbers
            position += 1
        setattr(self, str(position), self._checked(value))
        return self


class Sequential(_List):
    """Modules applied in turn. Pass them one by one, or as one dict to name them."""

    def __init__(self, *modules: Module | Mapping[str, Module]) -> None:
        super().__init__()
        if len(modules) == 1 and isinstance(modules[0], Mapping):
            for name, module in modules[0].items():
                self.add_module(name, self._checked(module))
        else:
            self.extend(modules)

    def _from_items(self, items: list[tuple[str, Any]]) -> Sequential:
        return Sequential(dict(items))

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


class ModuleList(_List):
    """A list of submodules."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)


class ParameterList(_List):
    """A list of parameters. Plain tensors become parameters as they are added."""

    _holds = Parameter

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        super().__init__()
        self.extend(() if values is None else values)

    def extra_repr(self) -> str:
        return ", ".join(str(parameter.shape) for parameter in self)


class _Dict(_Container, MutableMapping[str, Any]):
    # A module is equal only to itself, whatever Mapping says.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __iter__(self) -> Iterator[str]:
        return iter(self._items())

    def __getitem__(self, key: str) -> Any:
        return self._items()[key]

    def __setitem__(self, key: str, item: Any) -> None:
        self._register(key, self._checked(item), self._holds)

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        delattr(self, key)


class ModuleDict(_Dict):
    """A dict of submodules, which are attributes too."""

    def __init__(self, modules: Any = None) -> None:
        super().__init__()
        self.update(modules or {})


class ParameterDict(_Dict):
    """A dict of parameters. Plain tensors become parameters as they are added."""

    _holds = Parameter

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        self.update(parameters or {})

    def extra_repr(self) -> str:
        return ", ".join(f"{key}={parameter.shape}" for key, parameter in self.items())
