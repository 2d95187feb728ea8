"""Today's code accepts every call that a release did, and loads its pickles. See record.py."""

import hashlib
import inspect
import pickle
import pkgutil
import re
import types

import numpy as np
import pytest

import plugrad as pg
from plugrad import extend
from tests.released import record

# Records may only be added. Whoever changes one must change this too, in plain sight.
DIGESTS = {"0.1.0": "3f2e694c3407261e", "0.1.0+7fd12f1": "be2a05cff4a47a39"}
CHANGELOG = record.HERE.parents[1] / "CHANGELOG.md"
Parameter = inspect.Parameter
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
# Some of their attributes were once defaults on the class.
_LAYERS = "Embedding EmbeddingBag GRU GRUCell LSTM LSTMCell MultiheadAttention RNN RNNCell"
LAYERS = {f"plugrad.nn.{name}()": getattr(pg.nn, name)(2, 2) for name in _LAYERS.split()}


def recorded(version):
    return (record.HERE / f"{version}.txt").read_text(encoding="utf-8").splitlines()


def parse(parameters):
    """The signature that is written as "(x, /, axis=None)"."""
    namespace = {}
    exec(f"def f{parameters}: ...", namespace)
    return inspect.signature(namespace["f"])


def calls(signature):
    """The extremes of what `signature` allows, as (arguments, keywords)."""
    parameters = list(signature.parameters.values())
    kinds = {p.kind for p in parameters}
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    positional = [p.name for p in named if p.kind in POSITIONAL]
    for count in range(len(positional) + 1):
        rest = [p for p in named if p.name not in positional[:count]]
        if not any(p.kind is p.POSITIONAL_ONLY and p.default is p.empty for p in rest):
            by_name = [p for p in rest if p.kind is not p.POSITIONAL_ONLY]
            yield positional[:count], [p.name for p in by_name]
            yield positional[:count], [p.name for p in by_name if p.default is p.empty]
    required = [p.name for p in named if p.kind is p.KEYWORD_ONLY and p.default is p.empty]
    if Parameter.VAR_POSITIONAL in kinds:
        yield positional + [f"extra{n}" for n in range(9)], required
    if Parameter.VAR_KEYWORD in kinds:
        yield positional, [*required, "any_keyword"]


def incompatibility(old, new):
    """How a call that fits `old` goes wrong with `new`, or None."""
    for arguments, keywords in calls(old):
        try:
            new.bind(*arguments, **dict.fromkeys(keywords))
        except TypeError as error:
            return f"({', '.join([*arguments, *(f'{k}=' for k in keywords)])}): {error}"
    places = [p.name for p in new.parameters.values() if p.kind in POSITIONAL]
    for place, before in enumerate(old.parameters.values()):
        is_named = before.kind is before.POSITIONAL_OR_KEYWORD and before.name in places
        if is_named and places.index(before.name) != place:
            return f"{before.name} has moved"
    for name, before in old.parameters.items():
        now = new.parameters.get(name)
        # None and markers stand for a default that is worked out inside.
        is_stated = (
            now is not None and now.default is not None and record.literal(now.default) != "..."
        )
        if (
            is_stated
            and before.default not in (before.empty, ...)
            and before.default != now.default
        ):
            return f"the default of {name} was {before.default!r}, and is {now.default!r}"
    return None


def fault(line, instances):
    """How today's code breaks one line of a record, or None."""
    path, name, rest = re.fullmatch(
        r"([\w.]+(?:\(\))?)\.(\w+)(\((?!\)\.).*\)| =| < .*|)", line
    ).groups()
    if not rest and name in dir(instances.get(f"{path}()")):
        return None  # a default may move from the class to its instances
    try:
        owner = instances[path] if path in instances else pkgutil.resolve_name(path)
        member = getattr(owner, name)
    except (ImportError, AttributeError):
        return "it is gone"
    if isinstance(owner, types.ModuleType) and name not in owner.__all__:
        return "it has left __all__"
    if rest == " =":
        is_fixed = isinstance(member, property) and member.fset is None
        return "it cannot be assigned to" if is_fixed else None
    if rest.startswith(" <"):
        base, name = rest[3:].rsplit(".", 1)
        if not hasattr(pkgutil.resolve_name(base), name):
            return None  # the base's own line is judged
        return None if issubclass(member, pkgutil.resolve_name(rest[3:])) else "it is no subclass"
    if rest and not callable(member):
        return "it cannot be called"
    return incompatibility(parse(rest), record.signature_of(owner, name)) if rest else None


def with_inherited(lines):
    """`lines`, and for each subclass those of its bases' methods that it has no line for."""
    members = {}
    for line in lines:
        if match := re.fullmatch(r"([\w.]+)\.(\w+)(\((?!\)\.).*\))", line):
            members.setdefault(match[1], {})[match[2]] = match[3]
    yield from lines
    for cls, base in (line.split(" < ") for line in lines if " < " in line):
        own = members.setdefault(cls, {})
        for name in members.get(base, {}).keys() - own.keys():
            own[name] = members[base][name]
            yield f"{cls}.{name}{own[name]}"


def broken_names(lines):
    instances = record.instances() | LAYERS
    lines = [line for line in lines if line.startswith("plugrad.")]
    return {line: why for line in with_inherited(lines) if (why := fault(line, instances))}


def broken_ops(lines, parameters):
    for module in record.MODULES:
        pkgutil.resolve_name(module)  # some ops are declared on import
    today = {op.name: op for op in extend.list_ops()}
    faults = {}
    for line in lines:
        if match := re.fullmatch(r"op (\w+)(?:\[(.*)\])?", line):
            name, before = match.groups()
            now = ", ".join(sorted(parameters[name])) if name in parameters else before
            if name not in today:
                faults[line] = "it is gone"
            elif before is not None and now != before:
                faults[line] = f"its kernels now get [{now}]"
    required = {f"kernel {name}" for name in parameters if record.needs_kernel(today[name])}
    return faults | dict.fromkeys(required - set(lines), "released backends lack it")


def unannounced(faults, changelog):
    """`faults`, less the names and ops that are gone and that `changelog` has in backticks."""
    prose = re.sub(r"(?s)```.*?```", "", changelog)
    quoted = {re.sub(r"^(pg|plugrad)\.", "", x) for x in re.findall(r"`([^`]+)`", prose)}

    def is_announced(line):
        return re.match(r"(?:op |plugrad\.)((?:\w+(?:\(\))?\.)*\w+)", line)[1] in quoted

    return {x: why for x, why in faults.items() if why != "it is gone" or not is_announced(x)}


def test_the_records_are_as_they_were_released():
    texts = {path.stem: recorded(path.stem) for path in record.HERE.glob("*.txt")}
    digests = {v: hashlib.sha256("\n".join(x).encode()).hexdigest()[:16] for v, x in texts.items()}
    assert digests == DIGESTS


@pytest.mark.parametrize("version", DIGESTS)
def test_every_released_call_is_accepted(version):
    assert unannounced(broken_names(recorded(version)), CHANGELOG.read_text("utf-8")) == {}
    assert {line for line in recorded(version) if line.startswith("flag ")} <= set(record.flags())


@pytest.mark.parametrize("version", DIGESTS)
def test_released_kernels_still_fit_their_ops(version):
    faults = broken_ops(recorded(version), record.op_parameters())
    assert unannounced(faults, CHANGELOG.read_text("utf-8")) == {}


@pytest.mark.parametrize("version", DIGESTS)
def test_released_pickles_load_and_carry_on(version):
    blob, expected = pickle.loads((record.HERE / f"{version}.pickle").read_bytes())
    objects = pickle.loads(blob)
    assert objects["tensor"].requires_grad and objects["tensor"].grad.tolist() == [2, 4]
    for numbers in expected:
        np.testing.assert_allclose(record.advance(objects), numbers, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("old", "new", "is_break"),
    [
        ("(x, axis=0)", "(x, axis=0, out=None, *, dim=None)", False),
        ("(x, /, *, k=1)", "(y, k=1)", False),
        ("(x, n=1)", "(x, n=None)", False),
        ("(shape, dtype=None)", "(*sizes, shape=None, dtype=None)", False),
        ("(x, axis=0)", "(x, dim=0)", True),
        ("(x, axis=0)", "(x, *, axis=0)", True),
        ("(x, axis=0)", "(x, /, axis=0)", True),
        ("(x, axis=0)", "(x, axis)", True),
        ("(x, axis=0)", "(x, axis=-1)", True),
        ("(x, axis=0)", "(x, out=None, axis=0)", True),
        ("(x, axis=0)", "(x, axis=0, *, order)", True),
        ("(x, a=0, b=0)", "(x, b=0, a=0)", True),
        ("(*xs)", "(x=0, y=0)", True),
        ("(x, **options)", "(x, dtype=None)", True),
    ],
)
def test_a_changed_signature_is_judged(old, new, is_break):
    assert (incompatibility(parse(old), parse(new)) is not None) == is_break


def test_breaks_in_the_library_are_found(monkeypatch):
    monkeypatch.delattr(pg, "cumsum")
    monkeypatch.setattr(pg, "sin", lambda x, y: x)
    monkeypatch.setattr(pg.Tensor, "__rpow__", None)
    monkeypatch.setattr(pg.Tensor, "sum", lambda self, axis=None, *, keepdims=False: self)
    monkeypatch.setattr(pg.Tensor, "data", property(pg.Tensor.detach))
    monkeypatch.setattr(pg.optim.Adam, "zero_grad", lambda self: None, raising=False)
    monkeypatch.delattr(extend.Plan, "subgraphs")
    monkeypatch.setattr(record, "instances", lambda: {})
    lines = [line for line in recorded("0.1.0") if "()." not in line]
    found = {re.match(r"plugrad\.([\w.]+)", line)[1] for line in broken_names(lines)}
    expected = "cumsum sin Tensor.__rpow__ Tensor.sum Tensor.data optim.Adam.zero_grad"
    assert found >= {*expected.split(), "extend.Plan.subgraphs"}

    monkeypatch.setattr(extend.get_op("relu"), "decomposition", None)
    faults = broken_ops([*lines, "op vanished"], {"sum": {"axes", "dtype"}, "relu": set()})
    faults = unannounced(faults, CHANGELOG.read_text("utf-8"))
    assert faults.keys() == {"op vanished", "op sum[axes, keepdims]", "kernel relu"}


@pytest.mark.parametrize(
    ("changelog", "left"),
    [
        ("Gone: `pg.cumsum`, `extend.Plan.subgraphs` and the op `vanished`.", ""),
        ("Gone: `plugrad.cumsum`, `pg.extend.Plan.subgraphs`.", "vanished"),
        ("Gone: pg.cumsum, `sin` and extend.Plan.subgraphs, `vanished`.", "cumsum subgraphs"),
        ("`pg.cumsum_all`, `linalg.cumsum`, `extend`, `subgraphs`", "cumsum subgraphs vanished"),
        ("```\n`pg.cumsum`\n```\n`vanished`", "cumsum subgraphs"),
        ("", "cumsum subgraphs vanished"),
    ],
)
def test_only_a_name_in_the_changelog_may_go(changelog, left, monkeypatch):
    monkeypatch.delattr(pg, "cumsum")
    monkeypatch.delattr(extend.Plan, "subgraphs")
    monkeypatch.setattr(record, "instances", lambda: {})
    lines = {
        "cumsum": "plugrad.cumsum(x, /)",
        "subgraphs": "plugrad.extend.Plan.subgraphs",
        "vanished": "op vanished[axis]",
    }
    faults = broken_names(lines.values()) | broken_ops(lines.values(), {})
    assert unannounced(faults, changelog).keys() == {lines[name] for name in left.split()}


def test_the_changelog_excuses_no_changed_signature():
    faults = broken_names(["plugrad.sin(x, y, z)"])
    assert unannounced(faults, "`pg.sin`").keys() == {"plugrad.sin(x, y, z)"}
