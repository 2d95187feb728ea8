"""Rules that a backend must keep both eagerly and under `jit`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import plugrad as pg

Wrap = Callable[[Callable[..., Any]], Callable[..., Any]]
MODES: dict[str, Wrap] = {"eagerly": lambda function: function, "under jit": pg.jit}
ROUNDING = 1e-6


class Rules(dict[str, Callable[[], None]]):
    """A family's checks, by name."""

    def both_ways(self, rule: Callable[[Wrap], None]) -> Callable[[Wrap], None]:
        """Add a rule. Its docstring is shown when it fails."""

        def check() -> None:
            for mode, wrap in MODES.items():
                with noting("rule", f"{rule.__doc__} (Broken {mode}.)"):
                    rule(wrap)

        self[rule.__name__] = check
        return rule


@contextlib.contextmanager
def noting(label: str, text: object) -> Iterator[None]:
    """Add a line to the report of a failure in this block."""
    try:
        yield
    except Exception as error:
        error.add_note(f"  {label + ':':<9} {text}")
        raise
