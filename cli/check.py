"""`plugrad check`: the conformance suite. The exit status is 1 if any check fails."""

from __future__ import annotations

import argparse
import faulthandler
import signal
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
    if not faulthandler.is_enabled():
        faulthandler.enable()  # a kernel that crashes the process still leaves a traceback
    log = _Log(args.json)
    try:
        report = conformance.check(
            args.backend, args.device, args.only, quick=args.quick, watch=log.update
        )
    except UnknownCheckError as error:
        args.parser.error(str(error))
    except KeyboardInterrupt:
        if log.latest:
            print(f"\n\n{log.latest.summary()}")
        return 128 + signal.SIGINT
    log.update(report)
    print(report.summary())
    return 1 if report.failures else 0


class _Log:
    """Writes out what is known before each check, since the process may not survive that."""

    def __init__(self, path: Path | None) -> None:
        self.latest: conformance.Report | None = None
        self._path = path
        self._family = ""  # of the line of progress that is open

    def update(self, report: conformance.Report) -> None:
        family, _, name = report.running.partition("/")
        failures = report.failures[len(self.latest.failures) if self.latest else 0 :]
        self.latest = report
        if self._family and (failures or family != self._family):
            print(file=sys.stderr, flush=True)
            self._family = ""
        for failure in failures:
            print(report.explain(failure), end="\n\n", flush=True)
        if family:
            print("" if self._family else f"{family}:", name, end="", file=sys.stderr, flush=True)
            self._family = family
        # A pipe cannot be rewritten, so it gets the final report alone.
        if self._path and (not report.running or self._path.is_file() or not self._path.exists()):
            self._path.write_text(report.to_json(), encoding="utf-8")
