"""What each file may touch. Imports in functions and for type checkers count as any other."""

import ast
import graphlib
import importlib
import re
from pathlib import Path

import pytest

import plugrad as pg

ROOT = Path(__file__).parent.parent
PACKAGES = {"backends", "nn", "optim", "cli"}
# From the bottom. A part of core that is not named here is a library, which lies above them all.
LAYERS = ["engine", "ops", "functions", "transforms"]
KNOT = {"engine", "ops", "functions"}  # these may use each other's public names, as `pg.name`


def references(path):
    """Each dotted name under `plugrad` that a file imports, or reaches through `pg`."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path}: imports are absolute"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Attribute):
            dotted = ast.unparse(node)
            names = [f"plugrad.{dotted[3:]}"] if re.fullmatch(r"pg\.[\w.]+", dotted) else []
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("import_module"):
            names = [node.args[0].value] if isinstance(node.args[0], ast.Constant) else []
        for name in names:
            if name.startswith("plugrad."):
                yield name.split(".")[1:], isinstance(node, ast.Attribute)


def uses(folder):
    """The file, the name, and whether it is reached through `pg`."""
    for path in sorted((ROOT / folder).rglob("*.py")):
        file = path.relative_to(ROOT)
        if "build" not in file.parts and file.as_posix() != "core/__init__.py":
            yield from ((file, name, reached) for name, reached in references(path))


def homes():
    """The part of core that defines each name of the package itself."""
    found = {name[-1]: name[0] for name, _ in references(ROOT / "core/__init__.py")}
    tree = ast.parse((ROOT / "core/__init__.py").read_text(encoding="utf-8"))
    aliases = [node for node in ast.walk(tree) if isinstance(node, ast.alias) and node.asname]
    return found | {alias.asname: found[alias.name] for alias in aliases}


HOMES = homes()


def part_of(name):
    if name[0] in pg.__all__:
        return HOMES.get(name[0], "engine")  # the rest are plain constants
    return name[0]


def height(part):
    return LAYERS.index(part) if part in LAYERS else len(LAYERS)


def is_public(name):
    if name[0] in LAYERS:
        return False
    if name[0] in pg.__all__ and not isinstance(getattr(pg, name[0]), type(pg)):
        return True
    module = importlib.import_module(f"plugrad.{name[0]}")
    return name[0] in dir(pg) and (len(name) == 1 or name[1] in ["__all__", *module.__all__])


def faults_in_core(used):
    for file, name, reached in used:
        user, part = file.parts[1].removesuffix(".py"), part_of(name)
        is_in_knot = {user, part} <= KNOT and name[0] in pg.__all__
        if (reached and not is_public(name)) or (height(part) > height(user) and not is_in_knot):
            yield file.as_posix(), ".".join(name)


def test_a_layer_uses_only_those_below_it():
    assert list(faults_in_core(uses("core"))) == []


@pytest.mark.parametrize(
    ("file", "name", "reached"),
    [
        ("core/engine/cell.py", "ops.shape.reshape", False),
        ("core/ops/shape.py", "grad", True),
        ("core/ops/shape.py", "linalg.solve", True),
        ("core/transforms/vmap.py", "engine.plan.Plan", True),
    ],
)
def test_a_breach_is_found(file, name, reached):
    assert list(faults_in_core([(Path(file), name.split("."), reached)])) == [(file, name)]


def test_the_libraries_form_no_cycle():
    order = graphlib.TopologicalSorter()
    for file, name, _ in uses("core"):
        user, part = file.parts[1].removesuffix(".py"), part_of(name)
        if user != part and user not in LAYERS:
            order.add(user, part)
    assert set(LAYERS) < set(order.static_order())


@pytest.mark.parametrize("folder", ["core", "backends", "nn", "optim"])
def test_a_package_imports_only_itself_and_core(folder):
    def allowed(file):
        if file.is_relative_to("core/exporting/c"):  # it writes out what numpy's compiler builds
            return {"backends"}
        if file.name == "old_pickles.py":  # it serves all, and imports a package only to load
            return {folder, "nn", "optim"}
        if "conformance" in file.parts:  # the suite tests layers and optimizers too
            return {folder, "nn", "optim"}
        return {folder}

    used = [(file, name[0]) for file, name, _ in uses(folder)]
    assert [(file, part) for file, part in used if part in PACKAGES - allowed(file)] == []


@pytest.mark.parametrize("folder", ["backends", "nn", "optim", "examples"])
def test_only_public_names_of_core_are_used(folder):
    used = [(file, name) for file, name, _ in uses(folder) if name[0] not in PACKAGES]
    private = dict.fromkeys(["nn", "backends"], ("_internal", "_sizes")) | {"optim": ["_internal"]}
    used = [(file, name) for file, name in used if name[0] not in private.get(folder, ())]
    assert [(file, ".".join(name)) for file, name in used if not is_public(name)] == []
