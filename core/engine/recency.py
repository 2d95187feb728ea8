"""Forgetting what was made for old shapes, so that changing sizes do not fill the memory."""

from __future__ import annotations

import collections
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

from plugrad.engine.catalog import PLAN_CACHES

if TYPE_CHECKING:
    from plugrad.engine.spec import Shape, Spec

MAX_SHAPES = 128  # some 4 MB of plans; a model with more has ops that dwarf their planning
_MAX_ENTRIES = 1024  # for one shape

_entries: collections.OrderedDict[Shape, list[tuple[dict[Any, Any], Hashable]]]
_entries = collections.OrderedDict()
PLAN_CACHES.append(_entries)


def expire_with(spec: Spec, cache: dict[Any, Any], key: Hashable) -> None:
    """Drop `cache[key]` after `MAX_SHAPES` newer shapes, if its backend can soon make it again."""
    if not spec.ndim or not spec.device.backend._takes_free_sizes:
        return
    entries = _entries.setdefault(spec.shape, [])
    entries.append((cache, key))
    if len(entries) > _MAX_ENTRIES:  # its cache has a limit of its own
        entries.clear()
    if len(_entries) > MAX_SHAPES:
        for cache, key in _entries.popitem(last=False)[1]:
            if pullbacks := getattr(cache.pop(key, None), "pullbacks", None):
                pullbacks.clear()  # they refer to the plan, which would have to await the collector
