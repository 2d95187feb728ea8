"""`plugrad backends`: what is installed, and what state it is in."""

from __future__ import annotations

import argparse
import json

import plugrad as pg
from plugrad.engine.plugins.registry import BackendInfo, plugins


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")


def run(args: argparse.Namespace) -> None:
    infos = [pg.backend_info(name) for name in pg.list_backends()]
    problems = plugins().problems  # the log has put these on stderr too
    if args.json:
        print(
            json.dumps({"backends": [i._asdict() for i in infos], "problems": problems}, indent=2)
        )
        return
    rows = [["backend", "version", "devices", "compiler", "lacks"], *map(_cells, infos)]
    # A row's last cell may be long, and nothing has to line up after it.
    widths = [max((len(row[i]) for row in rows if i < len(row) - 1), default=0) for i in range(5)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    for problem in problems:
        print(f"problem: {problem}")


def _cells(info: BackendInfo) -> list[str]:
    if info.unavailable:
        return [info.name, " ".join(info.unavailable.split())]
    devices, lacks = ", ".join(info.devices), ", ".join(info.missing_dtypes)
    return [info.name, info.version or "-", devices, info.compiler, lacks or "-"]
