"""Checkpoints laid out as Hugging Face's are."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

import plugrad as pg
from plugrad.storage import shards

FIRST, SECOND = (f"model-0000{n}-of-00002.safetensors" for n in (1, 2))
PLACES = {"b.weight": SECOND, "a.weight": FIRST, "naïve": SECOND}
WEIGHTS = {name: np.full((2, i), i, pg.bfloat16) for i, name in enumerate(PLACES, 1)}


def listing(places):
    return json.dumps({"metadata": {"total_size": 24}, "weight_map": places}, ensure_ascii=False)


@pytest.fixture
def index(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    for shard in (FIRST, SECOND):
        save_file({k: v for k, v in WEIGHTS.items() if PLACES[k] == shard}, folder / shard)
    (folder / "config.json").write_text("{}")
    (path := folder / "model.safetensors.index.json").write_text(listing(PLACES), "utf-8")
    return path


def assert_whole(loaded):
    assert [(k, v.dtype, v.tolist()) for k, v in loaded.items()] == [
        (k, v.dtype, v.tolist()) for k, v in WEIGHTS.items()
    ]


def test_by_index_or_folder(backend, index):
    for path in (index, index.parent, str(index.parent)):
        assert_whole(loaded := pg.load(path))
        assert loaded["a.weight"].backend == backend
    index.rename(index.with_name("diffusion_pytorch_model.safetensors.index.json"))
    assert_whole(pg.load(index.parent))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_an_index_from_another_editor(index, encoding):
    index.write_bytes(("\r\n" + listing(PLACES)).encode(encoding))
    assert_whole(pg.load(index))


def test_a_cache_made_of_links(index, tmp_path):
    for number, path in enumerate(list(index.parent.iterdir())):
        path.symlink_to(path.rename(tmp_path / f"blob{number}"))
    assert_whole(pg.load(index))


@pytest.mark.parametrize(
    "name", ["../outside", "..", ".", "", "sub/x", "..\\outside", "C:outside", "a\0b", "ABSOLUTE"]
)
def test_an_index_names_only_its_own_folder(index, tmp_path, name):
    save_file(WEIGHTS, tmp_path / "outside")
    name = name.replace("ABSOLUTE", str(tmp_path / "outside"))
    index.write_text(listing(PLACES | {"naïve": name}), "utf-8")
    with pytest.raises(ValueError, match="only files in its own folder"):
        pg.load(index)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not valid JSON"),
        ("[" * 200_000, "not valid JSON"),
        ("[]", "weight_map"),
        ('{"weight_map": {"a": 1}}', "weight_map"),
        ('{"weight_map": {"a": "x", "a": "y"}}', "'a' twice"),
        ("version https://git-lfs.github.com/spec/v1", "Git LFS"),
        (listing({"a.weight": SECOND}), f"{SECOND}: it lacks a.weight"),
        (listing({"a": "config.json"}), "config.json: it is truncated"),
        (listing({"a": "model.safetensors.index.json"}), "not a safetensors file"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_index_is_explained(index, text, message):
    index.write_text(text, "utf-8")
    with pytest.raises(ValueError, match=rf"cannot load .*index\.json: .*{message}"):
        pg.load(index.parent)


def test_a_huge_index_is_refused(index, monkeypatch):
    monkeypatch.setattr(shards, "MAX_INDEX_BYTES", 10)
    with pytest.raises(ValueError, match="over the limit"):
        pg.load(index)


def test_a_tensor_that_the_index_omits_is_loaded_unless_two_shards_have_it(index):
    index.write_text(listing({"b.weight": SECOND, "a.weight": FIRST}))
    assert_whole(pg.load(index))
    save_file(WEIGHTS, index.with_name(FIRST))
    with pytest.raises(ValueError, match="repeats naïve"):
        pg.load(index)


def test_a_folder_that_is_not_whole(index):
    folder = index.parent
    moved = (folder / FIRST).rename(folder / "moved")
    with pytest.raises(FileNotFoundError, match=f"lacks {FIRST}"):
        pg.load(folder)
    index.unlink()
    with pytest.raises(ValueError, match="neither the other shards nor their index"):
        pg.load(folder)
    moved.rename(folder / FIRST)
    with pytest.raises(ValueError, match=f"and no index. Name one: {FIRST}, {SECOND}"):
        pg.load(folder)
    (folder / FIRST).unlink()
    (folder / SECOND).rename(folder / "weights.h5")
    with pytest.raises(FileNotFoundError, match=r"no \.safetensors"):
        pg.load(folder)


def test_a_folder_with_one_file_and_a_file_named_like_an_index(tmp_path):
    (tmp_path / "._run.safetensors").touch()
    for name, path in [("run.safetensors", tmp_path), ("run.json", tmp_path / "run.json")]:
        pg.save({"name": name}, tmp_path / name)
        assert pg.load(path) == {"name": name}
