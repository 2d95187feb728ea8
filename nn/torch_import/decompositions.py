"""Having PyTorch rewrite the ops that the table lacks, and only those."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, decomposition_table

from plugrad.nn.torch_import.aten import TABLE

Decompositions = dict[Any, Callable[..., Any]]


def name_of(op: Any) -> str:
    """An op's key in the table."""
    return str(op).removeprefix("aten.").removesuffix(".default")


def _beside_table(preferred: Decompositions) -> Decompositions:
    """`preferred` leads to Core ATen. The rest of PyTorch's rewrites mostly do."""
    others = {
        op: rewrite
        for op, rewrite in decomposition_table.items()
        if isinstance(op, torch._ops.OpOverload) and not op._schema.is_mutable
    }
    return {op: rewrite for op, rewrite in (others | preferred).items() if name_of(op) not in TABLE}


@functools.cache
def for_export() -> Decompositions:
    return _beside_table(torch.export.default_decompositions().materialize())


@functools.cache
def for_compile() -> Decompositions:
    return _beside_table(core_aten_decompositions())
