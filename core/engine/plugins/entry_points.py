"""The entry points in the `plugrad` group.

Importing and running `importlib.metadata` takes about a third as long as importing NumPy, and every
program would pay that before its first tensor. Packages in plain folders are read directly instead.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator


def entry_points() -> list[str]:
    """Each as `module` or `module:attribute`, plugrad's own first and the others by name."""
    zipped = any(os.path.isfile(entry) for entry in sys.path)
    found = set() if zipped else set(_in_folders())
    if not found:  # a zip file, or a frozen application with a finder of its own
        import importlib.metadata

        found = {entry.value for entry in importlib.metadata.entry_points(group="plugrad")}
    return sorted(found, key=lambda value: (not value.startswith("plugrad."), value))


def _in_folders() -> Iterator[str]:
    seen = set()
    for folder in sys.path:
        try:
            children = os.listdir(folder or ".")
        except OSError:
            continue
        for child in children:
            stem, suffix = os.path.splitext(child)
            project = stem.partition("-")[0].lower()
            # As with modules, the first copy on the path hides any others.
            if suffix in (".dist-info", ".egg-info") and project not in seen:
                seen.add(project)
                yield from _declared(os.path.join(folder, child, "entry_points.txt"))


def _declared(path: str) -> Iterator[str]:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            lines = [line.strip() for line in file]
    except OSError:
        return
    section = None
    for line in lines:
        if line.startswith("["):
            section = line
        elif section == "[plugrad]" and "=" in line and not line.startswith(("#", ";")):
            yield line.partition("=")[2].strip()
