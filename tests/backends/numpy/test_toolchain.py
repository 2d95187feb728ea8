"""The cache of compiled code, and life without a compiler."""

import os
import subprocess
import sys

import pytest

from plugrad.backends.numpy.compiler import toolchain

SCRIPT = "import plugrad as pg; print([pg.jit(lambda x: x * x + n)(2.0).item() for n in (1, 2)])"


def start(**environment):
    return subprocess.Popen(
        [sys.executable, "-W", "always", "-c", SCRIPT],
        env=os.environ | {"PLUGRAD_BACKEND": "numpy"} | {k: str(v) for k, v in environment.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    output, errors = process.communicate(timeout=120)
    assert output == "[5.0, 6.0]\n", errors
    return errors


def test_concurrent_writers_then_truncated_entries(tmp_path):
    cache = tmp_path / "cache"
    for process in [start(PLUGRAD_CACHE_DIR=cache) for _ in range(3)]:
        assert finish(process) == ""
    assert cache.stat().st_mode & 0o077 == 0
    libraries = {path: path.stat().st_ino for path in cache.glob("*.so")}
    assert len(libraries) == 4  # the trial of the compiler, the runtime and two programs
    finish(start(PLUGRAD_CACHE_DIR=cache))
    assert libraries == {path: path.stat().st_ino for path in cache.glob("*.so")}
    for path in libraries:
        os.truncate(path, 5000)
    assert finish(start(PLUGRAD_CACHE_DIR=cache)) == ""


def test_home_that_cannot_be_written(tmp_path):
    (home := tmp_path / "a file").touch()
    assert finish(start(HOME=home, XDG_CACHE_HOME="", PLUGRAD_CACHE_DIR="")) == ""


def test_cache_that_others_can_write_is_not_used(tmp_path):
    tmp_path.chmod(0o777)
    finish(start(PLUGRAD_CACHE_DIR=tmp_path))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false"])
def test_one_warning_without_a_working_compiler(compiler):
    assert finish(start(CC=compiler)).count("Install gcc or clang") == 1


def test_cache_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(toolchain, "cache_folder", lambda: tmp_path)
    monkeypatch.setattr(toolchain, "MAX_CACHE_BYTES", 40_000)
    for number in range(6):
        assert toolchain.load(f"int answer(void) {{ return {number}; }}").answer() == number
    assert sum(path.stat().st_size for path in tmp_path.glob("*.so")) <= 40_000
