import shutil
import subprocess
import sys

import numpy as np
import pytest

import plugrad as pg

pytest.importorskip("tqdm")

import char_gpt

VERSE = "the cat sat on a mat. "
SMALL = ["--context=12", "--width=32", "--heads=2", "--layers=1", "--dropout=0"]


@pytest.fixture
def text(tmp_path):
    path = tmp_path / "verse.txt"
    path.write_text(VERSE * 2)  # 32 passages
    return str(path)


def test_it_learns_a_verse(text, capsys):
    char_gpt.main([text, *SMALL, "--steps=400", "--sample=100"])
    assert VERSE in capsys.readouterr().out


def test_a_text_saved_on_windows_resumes_and_another_text_does_not(tmp_path):
    text = tmp_path / "text.txt"
    options = [str(text), *SMALL, "--steps=1", "--sample=0", "--checkpoint", str(tmp_path / "run")]
    for contents in (b"one line\n" * 5, b"\xef\xbb\xbf" + b"one line\r\n" * 5):
        text.write_bytes(contents)
        char_gpt.main(options)
    for contents, cause in [(b"ONE LINE\n" * 5, "other characters"), (b"caf\xe9 ", "not UTF-8")]:
        text.write_bytes(contents)
        with pytest.raises(SystemExit, match=cause):
            char_gpt.main(options)


def test_two_ranks_resume_what_one_began(text, tmp_path):
    pytest.importorskip("mpi4py")
    if not shutil.which("mpiexec"):
        pytest.skip("mpiexec is not installed")
    alone, shared = tmp_path / "alone", tmp_path / "shared"
    options = [text, *SMALL, "--batch=8", "--sample=0", "--checkpoint"]
    char_gpt.main([*options, str(alone), "--steps=6"])
    char_gpt.main([*options, str(shared), "--steps=3"])
    command = ["mpiexec", "-n", "2", sys.executable, char_gpt.__file__]
    subprocess.run([*command, *options, shared, "--steps=6"], check=True, timeout=300)
    ours, expected = (pg.load(path)["model"]["wte.weight"].numpy() for path in (shared, alone))
    np.testing.assert_allclose(ours, expected, atol=1e-5)
