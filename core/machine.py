"""How much of the machine's processor this process may use."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import math
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

thread_limit = contextvars.ContextVar[float]("thread_limit", default=math.inf)
"""For the programs that are compiled while it is set, on behalf of a library with a setting."""

_ROOT = Path("/")
_LIST_WITH_CPU = r"(?:\S*,)?cpu(?:,\S*)?"
# For versions 2 and 1 of control groups: how a line of /proc/self/cgroup starts, and how one of
# /proc/self/mountinfo ends.
_HIERARCHIES = [("0:", "cgroup2 .*"), (rf"\d+:{_LIST_WITH_CPU}", rf"cgroup \S+ {_LIST_WITH_CPU}")]


def usable_cores() -> list[tuple[int, ...]]:
    """The physical cores that this process may run on, each as its hardware threads' numbers.

    Only Linux tells which threads share a core. Elsewhere each core has one number, from 0 up.
    """
    if sys.platform != "linux":
        import psutil

        return [(core,) for core in range(psutil.cpu_count(logical=False) or os.cpu_count() or 1)]
    cores: dict[str | int, list[int]] = {}
    for thread in sorted(os.sched_getaffinity(0)):
        cores.setdefault(_siblings(_ROOT, thread) or thread, []).append(thread)
    return [tuple(threads) for threads in cores.values()]


def cpu_quota() -> float:
    """How many cores' worth of time this process's control groups grant, or infinity.

    This is the limit of `docker run --cpus` and of Kubernetes. More busy threads are throttled.
    """
    return _tightest_quota(_ROOT)


def _read(path: Path) -> str:
    """Empty if the system has no such file."""
    with contextlib.suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""


@functools.cache
def _siblings(root: Path, thread: int) -> str:
    return _read(root / f"sys/devices/system/cpu/cpu{thread}/topology/thread_siblings_list")


@functools.cache
def _tightest_quota(root: Path) -> float:
    return min(map(_quota_of, _control_groups(root)), default=math.inf)


def _quota_of(group: Path) -> float:
    text = _read(group / "cpu.max")  # version 1 has a file for each of these two numbers
    text = text or _read(group / "cpu.cfs_quota_us") + _read(group / "cpu.cfs_period_us")
    limit = re.match(r"(\d+)\s+(\d+)", text)  # "max" and -1 mean none
    return int(limit[1]) / int(limit[2]) if limit else math.inf


def _control_groups(root: Path) -> Iterator[Path]:
    """The folders of the groups that ration this process's time: its own, and those above."""
    memberships, mounts = _read(root / "proc/self/cgroup"), _read(root / "proc/self/mountinfo")
    for membership, file_system in _HIERARCHIES:
        for own in map(PurePosixPath, re.findall(rf"^{membership}:(.*)$", memberships, re.M)):
            for fields in re.findall(
                rf"^\S+ \S+ \S+ (\S+) /(\S*) .* - {file_system}$", mounts, re.M
            ):
                top, point = map(_unescaped, fields)  # a container sees the tree from `top` down
                visible = [group for group in (own, *own.parents) if group.is_relative_to(top)]
                yield from (root / point / group.relative_to(top) for group in visible)


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), field)
