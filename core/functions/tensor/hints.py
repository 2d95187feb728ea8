"""What to write instead of the PyTorch and JAX names that plugrad does not have."""

from __future__ import annotations

from typing import Any, NoReturn

_NO_KEYS = "There are no keys: call pg.random.seed(0) once, or draw from a pg.random.Generator(0)"

_INSTEAD = {
    "plugrad": {
        "compile": "Use pg.jit",
        "lax": "Use pg.scan, pg.cond, pg.while_loop and pg.stop_gradient",
        "numpy": "The array functions are in plugrad itself, as in pg.sin",
    },
    "plugrad.random": {"PRNGKey": _NO_KEYS, "key": _NO_KEYS, "split": _NO_KEYS},
    "Tensor": {
        "at": "Assign to a copy, which is differentiable: y = x.clone(); y[i] = v",
        "block_until_ready": "Read the result with .numpy() or .item(), which wait for it",
    },
}


def no_attribute(owner: str, name: str) -> AttributeError:
    """The error for a name that `owner` lacks, with the way out if one is known."""
    message, hint = f"{owner!r} has no attribute {name!r}", _INSTEAD[owner].get(name)
    return AttributeError(f"{message}. {hint}" if hint else message)


class Absent:
    """A Tensor attribute that only gives its hint. `__getattr__` would slow every look-up."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: type | None = None) -> NoReturn:
        raise no_attribute("Tensor", self._name)
