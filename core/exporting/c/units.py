"""Files of C that `jit` compiles one by one, made to share a translation unit.

One file may come several times, as for float and for double. So macros give each of its names a
prefix, and all that it defines for the preprocessor ends with it.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

_KEYWORDS = frozenset(
    "break case char const continue default defined do double else enum extern float for goto if "  # noqa: SIM905
    "inline int long restrict return short signed sizeof static struct switch typedef union "
    "unsigned void volatile while".split()
)
_PROSE = re.compile(r'//.*|"(?:\\.|[^"\\\n])*"|\'(?:\\.|[^\'\\\n])\'|#\s*(?:pragma.*|\w+)')
_COMMENT = re.compile(r"//.*")
_DIRECTIVE = re.compile(r"^#(?:.*\\\n)*.*", re.MULTILINE)
_BRACKETS = re.compile(r"\([^(){}]*\)|\{[^(){}]*\}")
_ATTRIBUTES = re.compile(r"__attribute__\(\(((?:[^()]|\([^()]*\))*)\)\)")
_DEFINITION = re.compile(r"^(?=(?:void|double|int\w*) \w+\([^;{]*\) \{)", re.MULTILINE)
_OPTIONS = re.compile(r"#if.*\n(?:#pragma GCC optimize.*\n)+#endif\n")
_PASTED_STEM = re.compile(r"(?<!#)\b(?!pg_##)(?=[a-z]\w*_##)")


def identifiers(source: str) -> set[str]:
    return set(re.findall(r"(?<![\w.])[A-Za-z]\w*", _PROSE.sub(" ", source.replace("##", " "))))


def macros_of(source: str) -> set[str]:
    return set(re.findall(r"#\s*define (\w+)", source))


def declared_in(source: str) -> set[str]:
    """The names outside all directives and brackets, and those of enums and function pointers."""
    text = _DIRECTIVE.sub("", _COMMENT.sub("", source))
    text = re.sub(r"\benum \{([^}]*)\}|\(\*(?:const )?(\w+)[^()]*\)", r" \1\2 ", text)
    while _BRACKETS.search(text):
        text = _BRACKETS.sub(" ", text)
    return identifiers(text)


def made_static(source: str) -> str:
    """`source` with none of its functions visible to the linker."""
    return _DEFINITION.sub("static ", source)


def isolated(source: str, settings: Sequence[str], prefix: str, ahead: Sequence[str]) -> str:
    """`source` under macros given as `NAME=value`, with its function `f` called `prefix + f`.

    The headers `ahead` are in the translation unit already, so where it includes one, only the
    options that this sets remain.
    """
    shared: set[str] = set()
    for header in ahead:
        if header in source:
            source = source.replace(header, "".join(_OPTIONS.findall(header)))
            shared |= macros_of(header) | declared_in(header)
            shared |= identifiers(header) - declared_in(source)  # its macros declare more
    given = {name: value or "1" for name, _, value in (x.partition("=") for x in settings)}
    macros = macros_of(source) | given.keys()
    attributes = re.findall(r"(?:^|,)\s*(\w+)", ",".join(_ATTRIBUTES.findall(source)))
    own = identifiers("\n".join([source, *given.values()])).difference(
        _KEYWORDS, shared, macros, attributes
    )
    # A name in capitals that it never defines is one that it asks the preprocessor about.
    tested = identifiers("\n".join(re.findall(r"^#\s*(?:if|elif)\w*(.*)", source, re.MULTILINE)))
    renamed = {name: prefix + name for name in sorted(own - tested) if not name.endswith("_t")}
    touched = sorted(macros | renamed.keys())
    hidden = [name for name in touched if name in macros_of("".join(ahead))]
    return "\n".join(
        [
            *(f'#pragma push_macro("{name}")\n#undef {name}' for name in hidden),
            *(f"#define {name} {value}" for name, value in (given | renamed).items()),
            _PASTED_STEM.sub(prefix, made_static(source)),
            *(f"#undef {name}" for name in touched),
            *(f'#pragma pop_macro("{name}")' for name in hidden),
        ]
    )
