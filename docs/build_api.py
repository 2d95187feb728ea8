"""Writes api.md from the docstrings. Run it after changing a public name or signature."""

import inspect
from pathlib import Path

import plugrad

PAGE = Path(__file__).with_name("api.md")


class Named(str):
    """A default value that prints as its name, and not with an address."""

    __repr__ = str.__str__


def public_modules(module=plugrad):
    """A module, and the public modules below it."""
    yield module
    for name in dir(plugrad) if module is plugrad else module.__all__:
        if inspect.ismodule(member := getattr(module, name)):
            yield from public_modules(member)


def is_ours(obj):
    return getattr(obj, "__module__", "").startswith("plugrad")


def signature(obj):
    if (
        not callable(obj)
        or not is_ours(obj)
        or (inspect.isclass(obj) and issubclass(obj, Exception))
    ):
        return ""
    parameters = []
    for parameter in inspect.signature(obj).parameters.values():
        default = parameter.default
        if default is not parameter.empty and (callable(default) or " at 0x" in repr(default)):
            default = Named(getattr(default, "__name__", "..."))
        if parameter.name != "self":
            parameters.append(parameter.replace(annotation=parameter.empty, default=default))
    return str(inspect.Signature(parameters))


def entry(name, obj, indent=""):
    described = inspect.ismodule(obj) or isinstance(obj, property) or is_ours(obj)
    summary = (inspect.getdoc(obj) or "").split("\n\n")[0].replace("\n", " ") if described else ""
    if inspect.isclass(obj) and obj.__doc__ is None:
        summary = ""
    return f"{indent}- `{name}{signature(obj)}` {summary}".rstrip()


def members(cls, public):
    """What a class adds to the public classes that it derives from."""
    inherited = {name for base in cls.__mro__[1:] if base in public for name in dir(base)}
    for name in sorted(set(dir(cls)) - inherited):
        member = inspect.getattr_static(cls, name)
        member = member.__func__ if isinstance(member, classmethod) else member
        function = member.fget if isinstance(member, property) else member
        if not name.startswith("_") and inspect.isfunction(function) and is_ours(function):
            yield name, member


def render():
    modules = list(public_modules())
    public = [getattr(module, name) for module in modules for name in module.__all__]
    classes = set(filter(inspect.isclass, public))
    lines = ["# API reference", "", "`python docs/build_api.py` builds this from the docstrings."]
    for module in modules:
        lines += ["", f"## {module.__name__}", ""]
        for name in sorted(module.__all__, key=lambda name: (name.lower(), name)):
            obj = getattr(module, name)
            lines.append(entry(name, obj))
            if inspect.isclass(obj):
                lines += [entry(*member, "  ") for member in members(obj, classes)]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
