"""Every op by its name. The engine finds here the few ops that it applies by itself."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import plugrad as pg

if TYPE_CHECKING:
    from plugrad.engine.op import Op

LOOPS = ("loop", "bounded_loop")
"""The ops that repeat a body."""

OPS: dict[str, Op] = {}
PLAN_CACHES: list[dict[Any, Any]] = []
"""All that holds plans, and so kernels, which a new plugin may replace."""


def list_ops() -> list[Op]:
    """Every op of plugrad's, and those that plugins and programs have declared so far.

    >>> pg.sin in pg.extend.list_ops()
    True
    """
    for name in dir(pg):  # a library, or a part of one, declares its ops when it is first used
        library = getattr(pg, name, None)
        for part in getattr(library, "__all__", ()):
            hasattr(library, part)
    return list(OPS.values())


def get_op(name: str) -> Op:
    """The op with this name. Calling it skips the argument handling of the array functions.

    >>> pg.extend.get_op("reshape")(pg.arange(4), shape=(2, 2)).tolist()
    [[0, 1], [2, 3]]
    """
    if name not in OPS:
        raise KeyError(f"there is no op named {name!r}")
    return OPS[name]
