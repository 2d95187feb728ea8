"""`plugrad backends`: what is installed, and what state it is in."""

from __future__ import annotations

import argparse
import json

import plugrad as pg
from plugrad.engine.plugins.registry import BackendInfo, get_backend, plugins


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")


def run(args: argparse.Namespace) -> None:
    infos = [pg.backend_info(name) for name in pg.list_backends()]
    problems = plugins().problems  # the log has put these on stderr too
    if args.json:
        backends = [{**info._asdict(), "also_missing_on": _by_device(info)} for info in infos]
        print(json.dumps({"backends": backends, "problems": problems}, indent=2))
        return
    rows = [["backend", "version", "devices", "compiler", "lacks"], *map(_cells, infos)]
    # A row's last cell may be long, and nothing has to line up after it.
    widths = [max((len(row[i]) for row in rows if i < len(row) - 1), default=0) for i in range(5)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    for problem in problems:
        print(f"problem: {problem}")


def _by_device(info: BackendInfo) -> dict[str, list[str]]:
    """The dtypes that a device lacks though its library has them."""
    found = {}
    for device in info.devices:
        names = {dtype.name for dtype in get_backend(info.name).missing_dtypes_on(device)}
        found[device] = sorted(names.difference(info.missing_dtypes))
    return {device: names for device, names in found.items() if names}


def _cells(info: BackendInfo) -> list[str]:
    if info.unavailable:
        return [info.name, " ".join(info.unavailable.split())]
    local = [f"{name} on {device}" for device, names in _by_device(info).items() for name in names]
    devices, lacks = ", ".join(info.devices), ", ".join([*info.missing_dtypes, *local])
    return [info.name, info.version or "-", devices, info.compiler, lacks or "-"]
