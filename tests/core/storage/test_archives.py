"""The files of NumPy and PyTorch."""

import json
import os
import sys
import zipfile

import numpy as np
import pytest

import plugrad as pg


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.npz"  # the contents decide, not the name


class Trap:
    """Unpickling this makes a folder."""

    def __init__(self, folder):
        self.folder = str(folder)

    def __reduce__(self):
        return os.mkdir, (self.folder,)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(backend, save, path):
    grid = np.arange(6, dtype="f4").reshape(2, 3)
    arrays = {"w": grid.T, "a/b": grid.astype(">i2"), "step": np.array(1001.0), "none": grid[:0]}
    save(path, **arrays, labels=np.array(["cat"]))
    loaded = pg.load(path)
    assert loaded.pop("labels").tolist() == ["cat"]
    assert [(k, x.backend, x.dtype.name, x.shape, x.tolist()) for k, x in loaded.items()] == [
        (k, backend, x.dtype.name, x.shape, x.tolist()) for k, x in arrays.items()
    ]
    narrow = pg.load(path.parent, dtype=pg.bfloat16, backend="numpy")
    assert (narrow["w"].dtype, narrow["w"].backend) == (pg.bfloat16, "numpy")
    assert narrow["step"].item() == 1001


def test_npy_and_an_empty_archive(tmp_path, path):
    np.save(tmp_path / "x.npy", np.eye(2))
    assert pg.load(tmp_path / "x.npy").tolist() == [[1, 0], [0, 1]]
    np.savez(path)
    assert pg.load(path) == {}


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_pytorch_checkpoint(backend, torch, is_zip, path):
    layer = torch.nn.Linear(3, 2).bfloat16()
    w = torch.ones(2, requires_grad=True)
    opt = torch.optim.Adam([w], betas=(0.5, 0.75))
    w.grad = torch.tensor([0.1, 0.3])
    opt.step()
    opt.state[w]["step"] += 1000
    saved = {"model": layer.state_dict(), "opt": opt.state_dict(), "more": [(w, w, "text"), None]}
    torch.save(saved, path, _use_new_zipfile_serialization=is_zip)

    loaded = pg.load(path, dtype=pg.bfloat16)
    weight = loaded["model"]["weight"]
    assert (weight.backend, weight.tolist()) == (backend, layer.weight.tolist())
    ours = pg.optim.Adam([pg.ones(2, pg.float32, requires_grad=True)])
    ours.load_state_dict(loaded["opt"])
    (state,) = ours.state.values()
    assert {k: x.tolist() for k, x in state.items()} == {
        k: x.tolist() for k, x in opt.state[w].items()
    }
    (first, second, text), nothing = pg.load(path, weights_only=True)["more"]
    first += 1
    assert (second.dtype, second.tolist(), text, nothing) == (pg.float32, w.tolist(), "text", None)


def test_pytorch_shards_and_folders(torch, tmp_path):
    places = {name: f"pytorch_model-0000{n}-of-00002.bin" for n, name in [(2, "b"), (1, "a")]}
    for name, shard in places.items():
        torch.save({name: torch.full((2,), ord(name)).bfloat16()}, tmp_path / shard)
    (tmp_path / "training_args.bin").touch()
    (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": places}))
    loaded = pg.load(tmp_path, dtype=pg.float32)
    assert [(k, x.dtype, x.tolist()) for k, x in loaded.items()] == [
        ("b", pg.float32, [98, 98]),
        ("a", pg.float32, [97, 97]),
    ]
    torch.save([], tmp_path / places["a"])
    with pytest.raises(ValueError, match="a list, not a dict"):
        pg.load(tmp_path)
    torch.save("whole", tmp_path / "pytorch_model.bin")
    assert pg.load(tmp_path) == "whole"
    pg.save("preferred", tmp_path / "other.safetensors")
    assert pg.load(tmp_path) == "preferred"


@pytest.mark.parametrize("writer", ["npz", "npy", "torch", "old torch"])
def test_no_code_is_run(writer, path, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    trap = Trap(tmp_path / "sprung")
    with path.open("wb") as file:
        if "torch" in writer:
            save = pytest.importorskip("torch").save
            save(trap, file, _use_new_zipfile_serialization=writer == "torch")
        else:
            (np.savez if writer == "npz" else np.save)(file, np.array([trap]))
    with pytest.raises(ValueError, match="loading runs no code"):
        pg.load(path, weights_only=False)
    assert not os.path.exists(trap.folder)


def test_what_has_no_tensor_is_named(torch, path):
    loop = []
    loop.append(loop)
    for saved, message in [
        ({"w": [torch.eye(2).to_sparse()]}, r"'w\.0' cannot become a tensor.*Sparse"),
        ({"w": torch.zeros(1, dtype=torch.float8_e4m3fn)}, "'w' cannot become a tensor.*Float8"),
        (torch.nn.ReLU(), r"needs torch\.nn\..*ReLU"),
        (loop, "hold itself"),
    ]:
        torch.save(saved, path)
        with pytest.raises(ValueError, match=message):
            pg.load(path)


def test_pytorch_is_needed_and_must_be_safe(torch, path, monkeypatch):
    torch.save({}, path)
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.5.1"))
    with pytest.raises(ValueError, match=r"2\.6 or later"):
        pg.load(path)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ValueError, match="needs PyTorch: pip install"):
        pg.load(path)


@pytest.mark.parametrize(
    ("member", "message"),
    [
        ("notes.txt", "not one of torch.save"),
        ("model/constants.pkl", "TorchScript"),
        ("w.npy", "damaged"),
    ],
)
def test_another_archive_is_explained(member, message, path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(member, "text")
    with pytest.raises(ValueError, match=message):
        pg.load(path)


def test_a_dtype_that_numpy_did_not_record_is_refused(path):
    np.savez(path, w=np.ones(2, pg.bfloat16))
    with pytest.raises(ValueError, match=r"'w' has the dtype \|V2"):
        pg.load(path)


@pytest.mark.parametrize("writer", ["npz", "torch", "old torch"])
def test_a_truncated_file_is_explained(writer, path):
    if writer == "npz":
        np.savez(path, w=np.ones(9))
    else:
        torch = pytest.importorskip("torch")
        torch.save({"w": torch.ones(9)}, path, _use_new_zipfile_serialization=writer == "torch")
    whole = path.read_bytes()
    for length in range(20, len(whole), 31):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="truncated"):
            pg.load(path)
