"""Noticing a plugin's kernel that no check reached, and of which a pass therefore says nothing."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from plugrad.extend import Backend, KernelOffer, list_ops


@contextlib.contextmanager
def watching_offers(backend: Backend) -> Iterator[dict[tuple[str, int], KernelOffer]]:
    """The offers for `backend` that have not yet run in this block, by op and priority."""
    original = backend.overridden
    idle = {(offer.op, offer.priority): offer for group in original.values() for offer in group}

    def watched(offer: KernelOffer) -> KernelOffer:
        @functools.wraps(offer.kernel)
        def kernel(*arrays: Any, **params: Any) -> Any:
            idle.pop((offer.op, offer.priority), None)
            return offer.kernel(*arrays, **params)

        return offer._replace(kernel=kernel)

    def install(offers: Any) -> None:
        backend.overridden = offers
        for op in list_ops() if offers else ():
            op.plans.clear()  # each remembers its kernel

    install({op: list(map(watched, group)) for op, group in original.items()})
    try:
        yield idle
    finally:
        install(original)
