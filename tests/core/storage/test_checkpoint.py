import json
import math
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings, strategies as st

import plugrad as pg
from plugrad.engine.dtypes import KINDS
from plugrad.storage import structure
from plugrad.storage.checkpoint import MAX_HEADER_BYTES

FIXTURE = Path(__file__).with_name("format1.safetensors")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


def described(x):
    """Something that compares equal only if types, order, dtypes and bits all do."""
    if isinstance(x, pg.Tensor | np.ndarray | np.generic):
        return type(x), x.dtype, x.shape, np.asarray(x).tobytes()
    if isinstance(x, dict):
        return dict, described(list(x.items()))
    return (type(x), [described(item) for item in x]) if isinstance(x, list | tuple) else repr(x)


def fixture_contents():
    return {
        "model": {"w": pg.tensor([[1, 2], [3, 4]], pg.float32), "b": pg.tensor([0.5], pg.bfloat16)},
        "opt": {"state": {0: {"step": pg.tensor(3)}}, "betas": (0.9, 0.999)},
        "plain": [None, True, 2**70, -0.0, math.inf, math.nan, "naïve"],
        "numpy": [np.arange(3, dtype="u1"), np.float32(0.25), np.array([1 + 2j])],
    }


def test_format_1_stays_readable():
    assert described(pg.load(FIXTURE)) == described(fixture_contents())


def test_every_dtype_and_shape_round_trips(backend, path):
    arrays = [np.arange(6).reshape(2, 3), np.array(1), np.zeros((0, 2))]
    saved = [pg.tensor(x.astype(dtype)) for dtype in KINDS for x in arrays]
    pg.save(saved, path)
    loaded = pg.load(path)
    assert described(loaded) == described(saved)
    assert {x.backend for x in loaded} == {backend}
    assert pg.load(path, backend="numpy")[0].backend == "numpy"


def test_any_memory_order_round_trips(path):
    x = np.arange(24.0).reshape(2, 3, 4)
    saved = [x.T, x[::-1, :, ::2], np.broadcast_to(x[0, 0], (3, 4)), x.astype(">f8")]
    pg.save([saved, pg.tensor(x).T], path)
    loaded, transposed = pg.load(path)
    for ours, theirs in zip([*loaded, transposed], [*saved, x.T], strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_clashing_names_stay_apart(path):
    one, two = pg.tensor(1), pg.tensor(2)
    saved = {"a.b": one, "a": {"b": two}, 0: one, "0": two, "__metadata__": one, "tensor": "a.b"}
    pg.save(saved, path)
    assert described(pg.load(path)) == described(saved)


def test_files_pass_to_and_from_pytorch(path):
    torch = pytest.importorskip("torch")
    from safetensors.torch import load_file, save_file

    names = ["float16", "bfloat16", "float32", "int64", "bool"]
    theirs = {name: torch.arange(6).reshape(2, 3).to(getattr(torch, name)) for name in names}
    save_file(theirs, path)
    ours = pg.load(path)
    for name, x in theirs.items():
        assert (ours[name].dtype.name, ours[name].tolist()) == (name, x.tolist())
    pg.save(ours, path)
    torch.testing.assert_close(load_file(path), theirs, rtol=0, atol=0)


def raw(header, data=b""):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def with_structure(text, version="1"):
    metadata = {"plugrad.format": version, "plugrad.structure": text}
    return safetensors.numpy.save({"x": np.ones(1)}, metadata)


BAD_FILES = {
    "pickle": pickle.dumps({"weights": [1.0]}),
    "torch.save": b"PK\x03\x04" + bytes(60),
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
    "not a safetensors": b"<!DOCTYPE html>",
    "newer.*Upgrade": with_structure("", "2"),
    "format version": with_structure("", "one"),
    "over the limit": (MAX_HEADER_BYTES + 1).to_bytes(8, "little") + b"{",
    "nested over": with_structure("[" * 70 + "]" * 70),
    "not valid JSON": with_structure("[1"),
    "lacks: 'x'": with_structure('[{"tensor": "x"}, {"tensor": "x"}]'),
    "leaves out": with_structure("[]"),
    "malformed dict": with_structure('{"dict": [[[], 1]]}'),
    "F8_E4M3": raw({"x": {"dtype": "F8_E4M3", "shape": [1], "data_offsets": [0, 1]}}, b"0"),
    "damaged": raw({"x": {"dtype": "U8", "shape": [2**50], "data_offsets": [0, 2**50]}}),
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_file_is_explained(path, message):
    path.write_bytes(BAD_FILES[message])
    with pytest.raises(ValueError, match=rf"cannot load .*run\.safetensors: .*{message}"):
        pg.load(path)


def test_every_truncation_is_explained(path):
    whole = FIXTURE.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"it is truncated"):
            pg.load(path)


def test_a_header_length_that_looks_like_a_pickle_loads(path):
    path.write_bytes((0x280).to_bytes(8, "little") + b"{}".ljust(0x280))
    assert pg.load(path) == {}


def test_flipped_bytes_load_or_are_refused(path):
    rng, whole, refused = np.random.default_rng(0), FIXTURE.read_bytes(), 0
    for _ in range(1000):
        damaged = bytearray(whole)
        damaged[rng.integers(len(whole))] = whole[rng.integers(len(whole))]
        path.write_bytes(damaged)
        try:
            pg.load(path)
        except ValueError:
            refused += 1
    assert 0 < refused < 1000


TAGS = st.sampled_from(["tuple", "dict", "float", "tensor", "array", "scalar", "pairs", "x", "nan"])
JSON = st.recursive(
    st.none() | st.integers() | TAGS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TAGS, inner, max_size=2),
)


def to_tensor(array, name):
    return pg.tensor(array)


@given(JSON)
@settings(max_examples=300, deadline=None)
def test_any_structure_decodes_or_is_refused(node):
    try:
        decoded = structure.decode(json.dumps([node, {"array": "x"}]), {"x": np.ones(2)}, to_tensor)
    except ValueError:
        return
    again = structure.decode(*structure.encode(decoded), to_tensor)
    assert described(again) == described(decoded)


def cyclic():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: {"rng": [pg.random.Generator(0)]}, TypeError, r"\['rng'\]\[0\].*state_dict"),
        (lambda: {1, 2}, TypeError, "the set at the top"),
        (lambda: {(1, 2): 3}, TypeError, "keys"),
        (lambda: np.array(["text"]), TypeError, "not supported"),
        (cyclic, ValueError, "hold itself"),
        (lambda: "x" * MAX_HEADER_BYTES, ValueError, "as tensors"),
    ],
)
def test_a_refused_save_changes_nothing(path, make, error, message):
    pg.save("old", path)
    with pytest.raises(error, match=message):
        pg.save(make(), path)
    assert pg.load(path) == "old"
    assert list(path.parent.iterdir()) == [path]


def test_bad_paths_are_explained(path):
    with pytest.raises(TypeError, match=r"save\(obj, path\)"):
        pg.save(path, {})
    with pytest.raises(FileNotFoundError, match="folder"):
        pg.save({}, path / "deeper")
    with pytest.raises(FileExistsError, match="not a regular file"):
        pg.save({}, path.parent)


def test_permissions_survive(path):
    pg.save(1, path)
    path.chmod(0o640)
    pg.save(2, path)
    assert (pg.load(path), path.stat().st_mode & 0o777) == (2, 0o640)


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("model.safetensors", lambda path: pg.save(pg.ones(1), path)),
        ("model.safetensors", lambda path: pg.optim.distributed.save(pg.ones(1), path)),
        ("model.c", lambda path: pg.export(pg.negative, pg.ones(1), path)),
        ("model.h", lambda path: pg.export(pg.negative, pg.ones(1), path.with_suffix(".c"))),
    ],
)
def test_a_link_is_replaced_and_the_shared_file_stays(tmp_path, link, name, write):
    blob, path = tmp_path / "blob", tmp_path / name
    blob.write_bytes(b"shared")
    link(path, blob)
    write(path)
    assert blob.read_bytes() == b"shared" != path.read_bytes()
    assert not path.is_symlink()


def test_a_link_to_nowhere_is_replaced_and_a_linked_folder_is_entered(path, tmp_path):
    path.symlink_to("absent")
    (tmp_path / "alias").symlink_to(tmp_path)
    pg.save(1, tmp_path / "alias" / path.name)
    assert pg.load(path) == 1 and not (tmp_path / "absent").exists()


def run_python(program, path):
    prelude = "import resource, signal, sys, plugrad as pg, safetensors.numpy\n"
    command = [sys.executable, "-c", prelude + program, path]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)


@pytest.mark.parametrize("reaction", ["SIG_IGN", "SIG_DFL"], ids=["full disk", "kill"])
def test_an_interrupted_save_leaves_the_old_file(path, reaction):
    # Past a file-size limit, a write either fails or kills the process on the spot.
    pg.save("old", path)
    program = f"""
signal.signal(signal.SIGXFSZ, signal.{reaction})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
pg.save(pg.ones(100_000), sys.argv[1])
"""
    result = run_python(program, path)
    assert pg.load(path) == "old"
    if reaction == "SIG_DFL":
        assert result.returncode == -signal.SIGXFSZ
    else:
        assert "OSError: save: cannot write" in result.stderr
        assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's memory limit")
@pytest.mark.parametrize("unit", ["[", "[],"])
def test_the_largest_header_is_refused_under_a_memory_cap(path, unit):
    path.write_bytes(with_structure("[" + unit * ((MAX_HEADER_BYTES - 200) // len(unit))))
    program = """
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**29,) * 2)
pg.load(sys.argv[1])
"""
    assert "ValueError: cannot load" in run_python(program, path).stderr


def test_load_converts_only_floating_tensors(tmp_path):
    path = tmp_path / "mixed.safetensors"
    pg.save([pg.tensor([0.5], pg.bfloat16), pg.tensor([1]), pg.tensor([1j]), np.ones(1)], path)
    loaded = pg.load(path, dtype=pg.float32)
    assert [x.dtype for x in loaded] == [pg.float32, pg.int64, pg.complex128, pg.float64]
    assert loaded[0].item() == 0.5
    with pytest.raises(TypeError, match="must be a floating dtype, not int32"):
        pg.load(path, dtype=pg.int32)


@pytest.mark.parametrize("dtype", [pg.bfloat16, pg.float16])
def test_narrowing_spares_counts_and_an_optimizers_state(backend, dtype, path):
    w = pg.tensor([0.1, 0.2], pg.float32, requires_grad=True)
    opt = pg.optim.Modular([w], pg.optim.modules.Adam(), pg.optim.modules.LBFGS(2))
    moments = {"exp_avg": [1 / 3, 1e-9], "exp_avg_sq": [1e-9, 1 / 3]}
    opt.state[w].update(moments, step=2049)
    exact = {
        "opt": opt.state_dict(),
        "chain": {"step": pg.tensor([2049.0, 3.0])},
        "best": pg.tensor(1 / 3),
        "rng": pg.random.Generator(2049).state_dict(),
    }
    assert exact["opt"]["param_groups"][0]["shared_state"]
    pg.save({"state": {"w": w, "timestep": w}, **exact}, path)
    loaded = pg.load(path, dtype=dtype)
    assert [x.dtype for x in loaded.pop("state").values()] == [dtype, dtype]
    assert described(loaded) == described(exact)
    opt.state.clear()
    opt.load_state_dict(loaded["opt"])
    assert opt.state[w]["step"].item() == 2049


def test_a_scalar_is_widened(path):
    pg.save(pg.tensor(0.5, pg.bfloat16), path)
    assert pg.load(path, dtype=pg.float32).dtype == pg.float32


def test_a_count_outlives_casting_the_model(backend):
    layer = pg.nn.Linear(1, 1, bias=False)
    opt = pg.optim.Adam(layer.parameters())
    opt.state[layer.weight]["step"] = 1001
    layer.to(pg.bfloat16)
    opt.load_state_dict(opt.state_dict())
    assert opt.state[layer.weight]["step"].item() == 1001
