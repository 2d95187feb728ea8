"""Saving and loading hold no second copy, and write the bytes that the library would."""

import json
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy

import plugrad as pg
from plugrad.storage import writer


def split(raw):
    """The header's entries in order, and the data. The library shuffles the metadata's keys."""
    end = 8 + int.from_bytes(raw[:8], "little")
    return end, list(json.loads(raw[8:end]).items()), raw[end:]


@pytest.mark.parametrize("piece_bytes", [1, 20, 100, 2**20])
def test_the_bytes_are_the_librarys(backend, monkeypatch, tmp_path, piece_bytes):
    monkeypatch.setattr(writer, "PIECE_BYTES", piece_bytes)
    x = np.random.default_rng(0).uniform(0, 9, (2, 3, 4))
    arrays = {f"é{name}": x.astype(getattr(pg, name)).T for name in writer.CODES}
    arrays |= {"scalar": x[0, 0, 0, ...], "empty": x[:0], "reversed": x[::-1, :, ::2]}
    saved = arrays | {"tensor": pg.tensor(x).T}
    pg.save(saved, tmp_path / "ours")
    ours = (tmp_path / "ours").read_bytes()
    copies = {name: np.array(x, order="C") for name, x in saved.items()}
    assert split(ours) == split(safetensors.numpy.save(copies, split(ours)[1][0][1]))


def test_loaded_tensors_can_be_written_to_and_leave_the_file_alone(backend, tmp_path):
    pg.save([pg.zeros(3), np.zeros(3)], tmp_path / "run")
    for x in pg.load(tmp_path / "run"):
        x[1] = 5
        assert x.tolist() == [0, 5, 0]
    assert not any(x.any() for x in pg.load(tmp_path / "run"))


MEASURE = """
import re, sys, numpy as np, plugrad as pg

def extra_mebibytes(action):
    open("/proc/self/clear_refs", "w").write("5")  # the peak starts again from here
    peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10
    before = peak()
    result = action()
    print(peak() - before)

pg.save(pg.ones(1), sys.argv[1]), pg.load(sys.argv[1])
big = pg.tensor(np.ones((4096, 4096), np.float32))
for x in (big, big.T, pg.tensor(np.ones(2**22, np.complex128)), np.ones(2**23, ">f8")):
    extra_mebibytes(lambda: pg.save({"x": x}, sys.argv[1]))
    extra_mebibytes(lambda: pg.load(sys.argv[1]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's peak memory")
def test_64_mebibytes_take_no_second_copy(tmp_path):
    command = [sys.executable, "-c", MEASURE, tmp_path / "big"]
    output = subprocess.run(command, capture_output=True, timeout=120, check=True).stdout
    saving, loading = np.array(output.split(), int).reshape(4, 2).T
    assert saving.max() < 16 and loading.min() > 48 and loading.max() < 80, (saving, loading)
