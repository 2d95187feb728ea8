"""The cache of compiled code, and life without a compiler."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from plugrad.backends.numpy.compiler import toolchain
from tests.backends.numpy.test_compiler import run_programs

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


@pytest.mark.extended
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
    assert finish(start(CC=compiler)).count("pip install ziglang") == 1


def path_with(folder, **scripts):
    """A folder for PATH that holds only these shell scripts."""
    folder.mkdir()
    for name, text in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{text}\n")
        (folder / name).chmod(0o755)
    return str(folder)


def backends_table(**environment):
    command = [sys.executable, "-c", "from plugrad.cli import main; main()", "backends"]
    return subprocess.check_output(command, env=os.environ | environment, text=True)


def test_a_compiler_that_does_not_work_is_passed_over(tmp_path, monkeypatch):
    working = f'PATH="{os.environ["PATH"]}" exec {shlex.join(toolchain.compiler())} "$@"'
    monkeypatch.setenv("PATH", path_with(tmp_path / "bin", cc="exit 1", clang=working))
    monkeypatch.delenv("CC", raising=False)
    assert toolchain.compiler.__wrapped__() == (str(tmp_path / "bin/clang"),)


def test_with_no_compiler_at_all(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", path_with(tmp_path / "bin"))
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setitem(sys.modules, "ziglang", None)
    with pytest.raises(toolchain.CompilerError, match="no C compiler was found"):
        toolchain.compiler.__wrapped__()


@pytest.mark.extended
def test_the_compiler_extra_stands_in_for_the_systems(tmp_path):
    zig = Path(pytest.importorskip("ziglang").__file__).with_name("zig")
    bare = {"PATH": path_with(tmp_path / "bin"), "CC": "", "PLUGRAD_CACHE_DIR": str(tmp_path)}
    assert f"C ({zig} cc)" in backends_table(**bare)
    run_programs(1000, 6, **bare)  # where a warning is an error


def test_a_library_that_cannot_be_replaced_or_removed(tmp_path, monkeypatch):
    """As on Windows, while another process has it loaded."""

    def refuse(*args, **options):
        raise PermissionError

    monkeypatch.setattr(toolchain, "cache_folder", lambda: tmp_path)
    monkeypatch.setattr(toolchain, "MAX_CACHE_BYTES", 0)
    (tmp_path / f"{'0' * 32}.so").write_text("in use")
    monkeypatch.setattr(Path, "replace", refuse)
    monkeypatch.setattr(Path, "unlink", refuse)
    assert toolchain.load("int answer(void) { return 7; }").answer() == 7


def test_cache_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(toolchain, "cache_folder", lambda: tmp_path)
    monkeypatch.setattr(toolchain, "MAX_CACHE_BYTES", 40_000)
    for number in range(6):
        assert toolchain.load(f"int answer(void) {{ return {number}; }}").answer() == number
    assert sum(path.stat().st_size for path in tmp_path.glob("*.so")) <= 40_000
