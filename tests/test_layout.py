"""Which folder may import which."""

import ast
import importlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FOLDERS = {"backends", "nn", "optim", "cli"}
PUBLIC = {"autograd", "extend", "fft", "linalg", "random", "special"}
# The suite tests layers and optimizers too. Two files of core name other folders for type
# checkers alone: the lazy `pg.nn` and `pg.optim`, and the row type in a hook's annotation.
EXCEPTIONS = {
    "backends/conformance": {"nn", "optim"},
    "core/__init__.py": {"nn", "optim"},
    "core/plugins/hooks.py": {"backends"},
}


def names_used(path):
    """Each dotted name under `plugrad` that a file imports or reaches through `pg`."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path}: imports are absolute"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "pg":
            names = [f"plugrad.{node.attr}"]
        yield from (name.split(".")[1:] for name in names if name.startswith("plugrad."))


def uses(folder):
    for path in sorted((ROOT / folder).rglob("*.py")):
        if "build" not in path.relative_to(ROOT).parts:
            yield from ((path.relative_to(ROOT).as_posix(), name) for name in names_used(path))


def is_public(name):
    if name[0] not in PUBLIC:
        return len(name) == 1 and name[0] in importlib.import_module("plugrad").__all__
    return len(name) == 1 or name[1] in importlib.import_module(f"plugrad.{name[0]}").__all__


@pytest.mark.parametrize("folder", ["core", "backends", "nn", "optim"])
def test_a_folder_imports_only_itself_and_core(folder):
    assert [
        (file, ".".join(name))
        for file, name in uses(folder)
        if name[0] in FOLDERS - {folder}
        and not any(file.startswith(at) and name[0] in also for at, also in EXCEPTIONS.items())
    ] == []


@pytest.mark.parametrize(
    ("folder", "own"), [("nn", "nn"), ("optim", "optim"), ("examples/plugins", "backends")]
)
def test_only_public_names_of_core_are_used(folder, own):
    assert [
        (file, ".".join(name))
        for file, name in uses(folder)
        if name[0] != own and not is_public(name)
    ] == []
