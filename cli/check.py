"""`plugrad check`: the conformance suite. The exit status is 1 if any check fails."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from plugrad.backends import conformance
from plugrad.backends.conformance.suite import UnknownCheckError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("backend", help="a name that `plugrad backends` lists")
    parser.add_argument("--device", help="by default, the backend's first")
    parser.add_argument(
        "--only",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME",
        help="the families, ops or other checks to run",
    )
    parser.add_argument(
        "--quick", action="store_true", help="everything under jit, but only plain cases eagerly"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")


def run(args: argparse.Namespace) -> int:
    if args.json and not args.json.parent.is_dir():
        args.parser.error(f"cannot write {args.json}: there is no folder {args.json.parent}")
    try:
        report = conformance.check(
            args.backend, args.device, args.only, quick=args.quick, progress=_show_progress
        )
    except UnknownCheckError as error:
        args.parser.error(str(error))
    _show_progress("")
    print(report)
    if args.json:
        args.json.write_text(report.to_json(), encoding="utf-8")
    return 1 if report.failures else 0


def _show_progress(family: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\033[K{family and f'checking {family}...'}", end="", file=sys.stderr, flush=True)
