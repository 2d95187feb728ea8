"""The `plugrad` command. Each subcommand is a module with `add_arguments` and `run`."""

from __future__ import annotations

import argparse
import importlib
import sys
from collections.abc import Sequence

import plugrad as pg

__all__ = ["main"]

COMMANDS = {
    "backends": "list the backends, and why any is unavailable",
    "check": "run the conformance suite on a backend",
    "demo": "train a classifier on handwritten digits",
    "new-backend": "write a backend project that is ready to install",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="plugrad", description=pg.__doc__)
    parser.add_argument("--version", action="version", version=f"plugrad {pg.__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        if name in argv[:1]:  # import only the command that runs: some are slow to load
            module = importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
            module.add_arguments(subparser)
            subparser.set_defaults(run=module.run, parser=subparser)
    args = parser.parse_args(argv)
    try:
        return args.run(args) or 0
    except (pg.BackendError, OSError) as error:
        print(f"plugrad: {error}", file=sys.stderr)
        return 2
