"""Building exported C, and running it as a program of its own."""

import os
import shutil
import string
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import plugrad as pg

STRICT = ["-Wall", "-Wextra", "-Werror"]

# Calls the model on each set of inputs that it reads, and writes the code and the outputs. Each
# array is allocated by itself, so that a sanitizer sees its bounds.
DRIVER = string.Template("""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "model.h"

int main(void) {
    const size_t sizes[] = {$sizes}, inputs = $inputs, count = sizeof sizes / sizeof *sizes;
    void *a[sizeof sizes / sizeof *sizes];
    model_state *state = malloc(sizeof *state);
    memset(state, 0xFF, sizeof *state);
    if (model_init($init)) return 1;
    for (size_t i = 0; i < count; i++) a[i] = memset(malloc(sizes[i]), 0xFF, sizes[i]);
    while (getchar() != EOF) {
        for (size_t i = 0; i != inputs; i++)
            if (fread(a[i], 1, sizes[i], stdin) != sizes[i]) exit(2);
        const int code = model_run(state, $arrays);
        puts(model_error(code));
        for (size_t i = inputs; i < count && !code; i++) fwrite(a[i], 1, sizes[i], stdout);
    }
    const int code = model_save(state, "last.state");
    for (size_t i = 0; i < count; i++) free(a[i]);
    free(state);
    return code;
}
""")


class Toolchain(NamedTuple):
    compiler: list[str]
    emulator: list[str] = []  # noqa: RUF012

    def build(self, folder, *sources):
        """The command that runs the program. Any warning is an error."""
        missing = [x for x in (self.compiler[0], *self.emulator[:1]) if not shutil.which(x)]
        if missing or ("ziglang" in self.compiler and not find_spec("ziglang")):
            pytest.skip(f"{[*missing, 'ziglang'][0]} is not installed")
        command = [*self.compiler, *STRICT, *sources, "-o", "program", "-lm", "-pthread"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=900)
        assert done.returncode == 0, done.stderr[:6000]
        return [*self.emulator, str(folder / "program")]


def zig(target, *flags):
    return [sys.executable, "-m", "ziglang", "cc", "-O2", "-target", target, *flags]


PLAIN = Toolchain(["cc"])
TOOLCHAINS = {
    "plain": PLAIN,
    "gcc": Toolchain(["gcc", "-O2", "-march=native", "-std=c11"]),
    "clang": Toolchain(["clang", "-O2", "-march=native"]),
    "address": Toolchain(["gcc", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]),
    "thread": Toolchain(["gcc", "-O1", "-fsanitize=thread"]),
    "aarch64": Toolchain(zig("aarch64-linux-musl"), ["qemu-aarch64"]),
}


def execute(command, folder, given=b""):
    """What the program prints. It must succeed, and complain of nothing."""
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    done = subprocess.run(
        command, cwd=folder, input=given, capture_output=True, timeout=300, env=environment
    )
    assert done.returncode == 0 and not done.stderr, (done.returncode, done.stderr.decode())
    return done.stdout


def run_main(folder, main, *models, toolchain=PLAIN):
    """Build the C text `main` with these exported files, and run it."""
    (folder / "main.c").write_text(main)
    return execute(toolchain.build(folder, "main.c", *models), folder).decode()


def run_exported(folder, calls, like, toolchain=PLAIN):
    """For each tuple in `calls`, what `model.c` gives: arrays `like` these, or an error."""
    sizes = [x.nbytes for x in (*calls[0], *like)]
    main = DRIVER.substitute(
        sizes=", ".join(map(str, sizes)),
        inputs=len(calls[0]),
        arrays=", ".join(f"a[{i}]" for i in range(len(sizes))),
        init='state, "model.data"' if Path(folder, "model.data").exists() else "state",
    )
    (folder / "main.c").write_text(main)
    given = b"".join(b"." + b"".join(x.tobytes() for x in call) for call in calls)
    rest = execute(toolchain.build(folder, "main.c", "model.c"), folder, given)
    results = []
    for _ in calls:
        message, rest = rest.split(b"\n", 1)
        if message != b"no error":
            results.append(message.decode())
            continue
        results.append([])
        for x in like:
            results[-1].append(np.frombuffer(rest[: x.nbytes], x.dtype).reshape(x.shape))
            rest = rest[x.nbytes :]
    assert not rest
    return results


def beside_jit(folder, function, calls, toolchain=PLAIN, **options):
    """The leaves of each call's result from exported C, and then those from `jit`."""
    pg.export(function, tuple(map(pg.tensor, calls[0])), folder / "model.c", **options)
    jitted = pg.jit(function)
    expected = [
        [x.numpy() for x in pg.tree_leaves(jitted(*map(pg.tensor, call)))] for call in calls
    ]
    return run_exported(folder, calls, expected[0], toolchain), expected


def assert_as_jit(folder, function, calls, toolchain=PLAIN, tolerance=1e-12, **options):
    actual, expected = beside_jit(folder, function, calls, toolchain, **options)
    for ours, theirs in zip(actual, expected, strict=True):
        assert not isinstance(ours, str), ours
        for x, y in zip(ours, theirs, strict=True):
            if y.dtype.kind in "biu":
                np.testing.assert_array_equal(x, y)
            else:
                np.testing.assert_allclose(x, y, tolerance, tolerance)
