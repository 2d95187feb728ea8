"""Telling the user which of their lines we cannot run."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

import torch
from torch.fx import Node

_FRAME = re.compile(r'File "(.+)", line (\d+), in .*\n\s*(.*)')
_NOT_THE_USERS = (os.path.dirname(torch.__file__) + os.sep, os.path.dirname(__file__) + os.sep)
_MAX_LINES = 3


def _users_line(node: Node) -> str | None:
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if not frame[0].startswith(_NOT_THE_USERS)] or frames
    return "{}:{}: {}".format(*own[-1]) if own else None


def unsupported(nodes: Sequence[Node]) -> str:
    places: dict[str, dict[str | None, None]] = {}
    for node in nodes:
        name, origin = str(node.target), node.meta.get("original_aten", node.target)
        name += "" if str(origin) == name else f", which is part of {origin}"
        places.setdefault(name, {})[_users_line(node)] = None
    lines = [f"plugrad cannot run {len(places)} of the ops in this model:"]
    for name, found in places.items():
        lines += [f"  {name}", *[f"    {place}" for place in found if place][:_MAX_LINES]]
    return "\n".join([*lines, "Write those lines with other ops, or leave that part in PyTorch"])
