"""Writes the record of a release: its public names, their signatures, its ops and its flags.

At a release, run `python -m tests.released.record` and commit the new `VERSION.txt` and
`VERSION.pickle`; an argument gives them another name. A record is never edited, and the tests check
today's code against every one. It may lose only the names that CHANGELOG.md gives in backticks.

    plugrad.sin(x, /)              every call that this allows is accepted
    plugrad.pi                     it exists
    plugrad.Tensor.grad =          it can be assigned to
    plugrad.extend.Plan().inputs   an instance has it
    plugrad.nn.Linear < plugrad.nn.Module     and so has what is recorded for its base
    op sum[axes, keepdims]         kernels get just these parameters; without brackets, it exists
    kernel sum                     a backend must supply it, and no others
    flag check --device            the command takes it
"""

import argparse
import ast
import importlib
import inspect
import pickle
import pkgutil
import re
import sys
from pathlib import Path

import numpy as np

import plugrad as pg
from plugrad import extend
from tests.released import keepsakes

HERE = Path(__file__).parent
_INSIDE = """
    autograd random linalg fft special extend nn nn.functional nn.init nn.data optim optim.modules
    optim.lr_scheduler optim.distributed cli backends.array_api backends.conformance
    cuda distributions distributions.constraints integrate nn.utils nn.utils.parametrize
    nn.utils.rnn optim.swa_utils sparse stats
"""  # add those that a release brings
MODULES = ["plugrad", *(f"plugrad.{name}" for name in _INSIDE.split())]
Parameter = inspect.Parameter
# What Python or the library's own machinery puts on a class, which no program calls.
_MACHINERY = re.compile(
    "__(init|new|init_subclass|class_getitem|subclasshook|getstate|setstate|getnewargs|reduce"
    "|reduce_ex|getattr|setattr|delattr|get|post_init)__"
)


def instances():
    """By name, an object of each kind that has public attributes of its own."""
    from plugrad.backends.array_api import ArrayAPIBackend
    from plugrad.backends.conformance import Case, Row

    jitted = pg.jit(lambda x: pg.sin(x))
    graph = jitted.graph(pg.ones(2, backend="numpy"))
    optimizer = pg.optim.SGD([pg.ones(1, requires_grad=True)])
    return {
        "plugrad.jit()": jitted,
        "plugrad.finfo()": pg.finfo(pg.float32),
        "plugrad.iinfo()": pg.iinfo(pg.int32),
        "plugrad.backend_info()": pg.backend_info("numpy"),
        "plugrad.__array_namespace_info__()": pg.__array_namespace_info__(),
        "plugrad.Device()": pg.ones(1).device,
        "plugrad.extend.Graph()": graph,
        "plugrad.extend.Var()": graph.inputs[0],
        "plugrad.extend.Plan()": graph.equations[0].plan,
        "plugrad.extend.Spec()": graph.inputs[0].spec,
        "plugrad.extend.Op()": extend.get_op("reshape"),
        "plugrad.backends.array_api.ArrayAPIBackend()": ArrayAPIBackend("example", np),
        "plugrad.backends.conformance.Case()": Case(1.0),
        "plugrad.backends.conformance.Row()": Row("sin", np.sin),
        "plugrad.optim.Optimizer()": pg.optim.Optimizer([pg.ones(1)], {"lr": 1.0}, _no_chain),
        "plugrad.optim.lr_scheduler.LRScheduler()": pg.optim.lr_scheduler.LambdaLR(optimizer, abs),
    }


def _no_chain(options):
    return pg.optim.modules.Chain()


# Attributes of those that are the engine's own bookkeeping, or a subclass's.
INTERNAL = {"derivatives", "frozen_params", "targets", "with_literal", "plans", "trace_order"}
INTERNAL |= {"max_plans", "merge_gradients", "compiles_rules", "converts_operands", "keeps_weak"}
INTERNAL |= {"lr_lambdas", "starts_early"}


def signature_of(owner, name):
    """The signature with which `owner.name` is called, on an instance if `owner` is a class."""
    signature = inspect.signature(getattr(owner, name))
    member = inspect.getattr_static(owner, name, None)
    takes_self = inspect.isclass(owner) and inspect.isfunction(member)
    return _without_first(signature) if takes_self else signature


def _without_first(signature):
    first, *rest = signature.parameters.values()
    return signature if first.kind is first.VAR_POSITIONAL else signature.replace(parameters=rest)


def _keywords(**defaults):
    return [Parameter(name, Parameter.KEYWORD_ONLY, default=x) for name, x in defaults.items()]


def working_parameters(owner, name):
    """The parameters of `owner.name`. Where it only forwards them, those that really work."""
    obj = getattr(owner, name)
    if isinstance(obj, extend.Elementwise):
        return [Parameter(f"x{n + 1}", Parameter.POSITIONAL_ONLY) for n in range(obj.arity)]
    parameters = list(signature_of(owner, name).parameters.values())
    if owner is pg.Tensor and [p.name for p in parameters] == ["args", "kwargs"]:
        forwarder = inspect.unwrap(obj)
        parameters = working_parameters(pg, inspect.getclosurevars(forwarder).nonlocals["name"])[1:]
        if "_along_axis" in forwarder.__qualname__:
            aliases = {"axis": "dim", "keepdims": "keepdim"}
            parameters += _keywords(
                **{aliases[p.name]: ... for p in parameters if p.name in aliases}
            )
    elif parameters and parameters[-1].kind is Parameter.VAR_KEYWORD:
        if parameters[-1].name == "hints":
            hints = dict.fromkeys(["foreach", "fused", "capturable", "differentiable"], ...)
            parameters[-1:] = _keywords(**hints)
        elif found := re.fullmatch(r"Unpack\[(\w+)\]", str(parameters[-1].annotation)):
            source = inspect.unwrap(obj.__init__ if inspect.isclass(obj) else obj)
            known = source.__globals__[found[1]].__annotations__
            taken = {p.name for p in parameters}
            parameters[-1:] = _keywords(**{key: ... for key in known if key not in taken})
        elif parameters[-1].name == "options" and name in ("to", "rand", "randn"):
            parameters[-1:] = _keywords(dtype=..., backend=..., device=...)
        elif parameters[-1].name == "options" and owner is extend and name in _SET_BY_KIND:
            taken = {p.name for p in parameters} | _SET_BY_KIND[name]
            of_op = inspect.signature(extend.Op).parameters
            parameters[-1:] = _keywords(**{key: ... for key in of_op if key not in taken})
    is_operator = name.startswith("__") and name not in ("__call__", "__array_namespace_info__")
    if is_operator and name not in ("__array__", "__dlpack__"):  # Python passes these by position
        parameters = [
            p.replace(kind=p.POSITIONAL_ONLY) if p.kind is p.POSITIONAL_OR_KEYWORD else p
            for p in parameters
        ]
    return parameters


_SET_BY_KIND = {
    "Elementwise": {"infer", "jvp", "batch", "differentiable"},
    "Linear": {"jvp", "vjp"},
    "Bilinear": {"jvp", "vjp"},
    "Fused": set(),
}


class _Text(str):
    __repr__ = str.__str__


def literal(default):
    """A default as source text, or "..." for one that has none."""
    try:
        return repr(default) if ast.literal_eval(repr(default)) == default else "..."
    except (ValueError, SyntaxError):
        return "..."


def _line(path, owner, name):
    obj = getattr(owner, name, None)
    is_error = inspect.isclass(obj) and issubclass(obj, BaseException)
    is_slot = not callable(obj) or is_error or isinstance(obj, np.dtype)
    if is_slot or (path.endswith(")") and name in getattr(owner, "__dict__", ())):
        member = inspect.getattr_static(owner, name, None)
        return f"{path}.{name}" + " =" * (isinstance(member, property) and member.fset is not None)
    parameters = [
        p.replace(
            annotation=p.empty,
            default=p.empty
            if p.default is p.empty
            else _Text(literal(p.default).replace("Ellipsis", "...")),
        )
        for p in working_parameters(owner, name)
    ]
    return f"{path}.{name}{inspect.Signature(parameters)}"


def _members(cls, covered=()):
    """The public and special members of `cls` that come from this library."""
    for name in dir(cls):
        home = next(base for base in cls.__mro__ if name in vars(base))
        member = vars(home)[name]
        is_special = name.startswith("__") and not _MACHINERY.fullmatch(name)
        is_ours = home.__module__.startswith("plugrad") or home.__module__ == "collections.abc"
        is_wanted = inspect.isfunction(member) if is_special else not name.startswith("_")
        is_covered = any(home in base.__mro__ for base in covered)
        if is_ours and is_wanted and not is_covered and name not in INTERNAL and hasattr(cls, name):
            yield name


def names():
    """The lines for modules, classes and instances."""
    modules = {name: importlib.import_module(name) for name in MODULES}
    listed = [(path, m, name) for path, m in modules.items() for name in sorted(m.__all__)]
    classes = {
        getattr(m, n): f"{path}.{n}" for path, m, n in listed if inspect.isclass(getattr(m, n))
    }
    for path, module, name in listed:
        yield _line(path, module, name)
        if inspect.isclass(cls := getattr(module, name)):
            bases = [base for base in cls.__mro__[1:] if base in classes]
            yield from (f"{path}.{name} < {classes[base]}" for base in bases)
            if issubclass(cls, BaseException):
                builtin = next(base for base in cls.__mro__ if base.__module__ == "builtins")
                yield f"{path}.{name} < builtins.{builtin.__name__}"
            yield from (_line(f"{path}.{name}", cls, key) for key in _members(cls, bases))
    for path, instance in instances().items():
        own = [key for key in getattr(instance, "__dict__", ()) if key[0] != "_"]
        is_recorded = any(isinstance(instance, cls) for cls in classes)
        for key in sorted({*own, *(() if is_recorded else _members(type(instance)))} - INTERNAL):
            yield _line(path, instance, key)


def op_parameters():
    """For each op that the conformance samples reach, the names of its parameters."""
    from plugrad.backends.conformance import samples

    found = {}
    for family in pkgutil.iter_modules(samples.__path__):
        for row in importlib.import_module(f"{samples.__name__}.{family.name}").ROWS:
            for case in [*row.cases, *row.edges][:1] if row.jits else ():
                traced = pg.jit(lambda *xs, row=row, case=case: row.apply(*xs, **case.params))
                for equation in traced.graph(*map(pg.tensor, case.operands)).equations:
                    found.setdefault(equation.op.name, set()).update(equation.params)
    return found


def needs_kernel(op):
    """Whether a backend cannot do without a kernel of its own for `op`."""
    ways_round = op.decomposition, op.kernel, op.host, op.host_fallback, op.forwards is not None
    return not any(ways_round)


def flags():
    """The lines for the command's options."""
    for command in importlib.import_module("plugrad.cli").COMMANDS:
        parser = argparse.ArgumentParser(add_help=False)
        importlib.import_module(f"plugrad.cli.{command.replace('-', '_')}").add_arguments(parser)
        options = [option for action in parser._actions for option in action.option_strings]
        yield from (f"flag {command} {option}" for option in options)


def lines():
    """The whole record of the code that is installed."""
    yield from names()
    parameters = op_parameters()
    for op in sorted(extend.list_ops(), key=lambda op: op.name):
        listed = f"[{', '.join(sorted(parameters[op.name]))}]" if op.name in parameters else ""
        yield f"op {op.name}{listed}"
        if needs_kernel(op):
            yield f"kernel {op.name}"
    yield from flags()


def pickled():
    """Objects in the middle of a run, and what each gives next."""
    pg.random.seed(0)
    tensor = pg.tensor([1.0, 2.0], requires_grad=True)
    (tensor**2).sum().backward()
    model = pg.nn.Sequential(
        pg.nn.Linear(2, 3), pg.nn.BatchNorm1d(3), pg.nn.Tanh(), pg.nn.Linear(3, 1)
    )
    m, schedules = pg.optim.modules, pg.optim.lr_scheduler
    optimizer = pg.optim.AdamW(model.parameters(), lr=0.1, eps=1e-3)
    phases = [schedules.LinearLR(optimizer), schedules.OneCycleLR(optimizer, 0.1, 9)]
    point = pg.tensor([3.0], requires_grad=True)
    generator = pg.random.Generator(5)
    objects = {
        "tensor": tensor,
        "model": model,
        "optimizer": optimizer,
        "schedule": schedules.SequentialLR(optimizer, phases, [1]),
        "point": point,
        "modular": pg.optim.Modular(
            [point], m.SkipNonFinite(), m.LevenbergMarquardt(), m.Lerp(m.Sign(), 0.5)
        ),
        "generator": generator,
        "jitted": pg.jit(model),
        **{name: make() for name, (make, _) in keepsakes.KINDS.items()},
    }
    advance(objects), advance(objects)
    return pickle.dumps((pickle.dumps(objects), [advance(objects), advance(objects)]))


def advance(objects):
    """Use each of the pickled objects once, and return plain numbers."""
    x = objects["generator"].random((4, 2), pg.float32)
    objects["optimizer"].zero_grad()
    ((objects["model"](x) - x[:, :1]) ** 2).mean().backward()
    objects["optimizer"].step()
    objects["schedule"].step()
    objects["modular"].minimize(lambda: objects["point"] ** 2 - 2)
    results = [x, objects["jitted"](x), objects["point"], objects["tensor"], objects["tensor"].grad]
    for name, (_, use) in keepsakes.KINDS.items():
        results += map(pg.asarray, use(objects[name])) if name in objects else ()
    return [number for result in results for number in result.flatten().tolist()]


if __name__ == "__main__":
    version = sys.argv[1] if sys.argv[1:] else pg.__version__
    text, blob = "\n".join(lines()) + "\n", pickled()
    with (HERE / f"{version}.txt").open("x", encoding="utf-8") as file:
        file.write(text)
    (HERE / f"{version}.pickle").write_bytes(blob)
