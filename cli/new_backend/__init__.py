"""`plugrad new-backend`: a project that conforms as written, to change a piece at a time."""

from __future__ import annotations

import argparse
import importlib.resources
import re
import string
from pathlib import Path

import numpy as np

import plugrad as pg

FILES = {
    "pyproject.toml": "pyproject.toml.template",
    "README.md": "README.md.template",
    "{package}/__init__.py": "entry.py.template",
    "{package}/backend.py": "backend.py.template",
    "tests/test_conformance.py": "test.py.template",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", type=_backend_name, help="the project goes in ./plugrad-NAME")


def _backend_name(name: str) -> str:
    # The name goes into paths, Python and TOML, and this pattern is plain text in all three.
    if not re.fullmatch(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*", name):
        raise argparse.ArgumentTypeError(
            f"{name!r} must start with a letter, and be words of a-z and 0-9 joined by - or _"
        )
    if name in pg.list_backends():
        raise argparse.ArgumentTypeError(f"there is a backend named {name!r} already")
    if name.startswith(("cpu", "gpu", "cuda")) or name in np.sctypeDict:
        raise argparse.ArgumentTypeError(f"Tensor.to({name!r}) would mean a device or a dtype")
    return name


def run(args: argparse.Namespace) -> None:
    root = Path(f"plugrad-{args.name}")
    if root.exists():
        raise FileExistsError(f"{root} exists already; remove it or choose another name")
    fields = {
        "name": args.name,
        "package": f"plugrad_{args.name.replace('-', '_')}",
        "Backend": re.sub("[-_]", "", args.name.title()) + "Backend",
        "contract": pg.extend.CONTRACT,
    }
    for target, template in FILES.items():
        text = importlib.resources.files(__name__).joinpath(template).read_text(encoding="utf-8")
        path = root / target.format(**fields)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(string.Template(text).substitute(fields), encoding="utf-8")
    print(f'Wrote {root}. Next:\n  pip install -e "./{root}[test]"\n  plugrad check {args.name}')
