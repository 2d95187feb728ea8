"""What an editor shows: every public name is typed and described, and every example runs."""

import ast
import doctest
import inspect
import runpy
from pathlib import Path

import numpy as np
import pytest

import plugrad as pg
from plugrad import nn, optim
from plugrad.engine.catalog import OPS

ROOT = Path(__file__).parents[1]
API = runpy.run_path(str(ROOT / "docs" / "build_api.py"))
WITH_EXAMPLES = [
    path.relative_to(ROOT).as_posix()
    for folder in ("core", "backends", "nn", "optim", "cli")
    for path in sorted((ROOT / folder).rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
]
# A subclass decides what these take, and Identity ignores its arguments, as in PyTorch.
OPEN_ENDED = {"Identity", "forward", "__call__", "apply", "backward"}


def run(test, runner, report):
    """Run one docstring's examples, and forget the ops that they declare."""
    declared = set(OPS)
    pg.random.seed(0)
    runner.run(test, out=report.append, clear_globs=False)
    for value in test.globs.values():
        if isinstance(value, pg.extend.Op) and value.name not in declared:
            OPS.pop(value.name, None)


@pytest.mark.parametrize("file", WITH_EXAMPLES)
@pytest.mark.extended
def test_the_examples_run(file, tmp_path, monkeypatch, plug_in):
    if "torch_import" in file:
        pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)  # and `plug_in` undoes what an example registers
    runner, report = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE), []
    for node in ast.walk(ast.parse((ROOT / file).read_text(encoding="utf-8"))):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            scope = {"pg": pg, "np": np, "nn": nn, "optim": optim, "__name__": "example"}
            test = doctest.DocTestParser().get_doctest(
                node.value, scope, file, file, node.lineno - 1
            )
            if test.examples:
                run(test, runner, report)
    assert runner.tries and not runner.failures, "".join(report)


def public_callables(module):
    """Each function, class, method and property, with its name."""
    for name in module.__all__:
        obj = getattr(module, name)
        if callable(obj) and API["is_ours"](obj):
            yield name, obj
            if inspect.isclass(obj):
                yield from ((f"{name}.{key}", x) for key, x in API["members"](obj, ()))


def faults(name, obj):
    function = obj.fget if isinstance(obj, property) else obj
    has_own_doc = inspect.isclass(obj) or isinstance(obj, pg.extend.Op)
    if not (obj.__doc__ if has_own_doc else inspect.getdoc(obj)):
        yield f"{name} has no docstring"
    if inspect.isclass(obj):
        function = obj.__init__
        if not API["is_ours"](function) or function.__code__.co_filename == "<string>":
            return  # Python writes it, from the fields
    signature = inspect.signature(function)
    parameters = [p for p in signature.parameters.values() if p.name not in ("self", "cls")]
    if signature.empty in [signature.return_annotation, *(p.annotation for p in parameters)]:
        yield f"{name} lacks annotations"
    kinds = [parameter.kind.name for parameter in parameters]
    if kinds == ["VAR_POSITIONAL", "VAR_KEYWORD"] and name.split(".")[-1] not in OPEN_ENDED:
        yield f"{name} takes bare (*args, **kwargs)"


@pytest.mark.parametrize("module", list(API["public_modules"]()), ids=lambda m: m.__name__)
def test_public_names_are_typed_and_described(module):
    found = [fault for named in public_callables(module) for fault in faults(*named)]
    assert not found, "\n".join(found)


def test_the_operators_are_typed():
    special = [
        (name, member)
        for name, member in inspect.getmembers(pg.Tensor, inspect.isfunction)
        if name.startswith("__") and API["is_ours"](member)
    ]
    found = [fault for named in special for fault in faults(*named)]
    assert len(special) > 60
    assert [fault for fault in found if "docstring" not in fault] == []


def test_each_fault_is_found():
    assert len(list(faults("f", lambda *args, **kwargs: None))) == 3


def test_the_typed_program_runs():
    """`make lint` has mypy read it. This shows that what mypy accepts also works."""
    program = runpy.run_path(str(ROOT / "tests" / "typing" / "right.py"))
    assert program["slope"].shape == (2, 2)
