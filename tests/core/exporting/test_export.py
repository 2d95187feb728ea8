"""What `export` does for every format, seen through one that keeps the program it is given."""

import numpy as np
import pytest

import plugrad as pg
from plugrad import nn, optim
from plugrad.extend import FormatOffer


@pytest.fixture
def program_of(plug_in, tmp_path):
    def write(program, path):
        programs.append(program)
        path.touch()

    def export(function, *args, **options):
        pg.export(function, args, tmp_path / "model.kept", **options)
        return programs[-1]

    programs = []
    plug_in(plugrad_formats=lambda: [FormatOffer(".kept", write, frees_batch=True)])
    return export


def test_inputs_are_named_after_the_parameters(program_of):
    def function(x, scales, rate, count, *, mask):
        return {"total": x * scales["a"] * rate * count, "parts": [x, mask]}

    x = pg.ones(2)
    program = program_of(function, x, {"a": x}, 0.5, 3, example_kwargs={"mask": np.ones(2, bool)})
    assert program.inputs == ("x", "scales.a", "rate", "mask")
    assert sorted(program.outputs) == ["parts.0", "parts.1", "total"]
    assert len(set(program.graph.inputs)) == 4


def test_what_is_written_is_state_and_no_tensor_changes(program_of):
    net = nn.Linear(2, 1)
    net.bias.requires_grad_(False)
    optimizer, before = optim.Adam([net.weight]), net.weight.tolist()

    def step(x):
        optimizer.zero_grad()
        net(x).square().sum().backward()
        optimizer.step()
        x *= 2

    x = pg.ones(2, pg.float32)
    program = program_of(step, x)
    assert program.outputs == ("new_x",) and "net.bias" in program.weights
    assert program.state["net.weight"].tolist() == before == net.weight.tolist()
    assert x.tolist() == [1, 1] and net.weight.grad is None


def test_a_program_can_be_traced_at_another_size(program_of):
    program = program_of(pg.matmul, pg.ones((2, 3)), pg.ones(3), batch_axes=(0, None))
    assert program.batch_axes == (0, None)
    assert program.retrace(7).graph.output_specs[0].shape == (7,)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"input_names": ["a"]}, ValueError, "has 1 names"),
        ({"input_names": "ab"}, TypeError, "lists of non-empty strings"),
        ({"input_names": ["a", "b"], "output_names": ["a"]}, ValueError, "must differ"),
        ({"batch_axes": 0}, ValueError, "must have one size"),
        ({"batch_axes": (0,)}, ValueError, "does not fit the arguments"),
        ({"colour": "red"}, TypeError, "colour"),
    ],
)
def test_bad_options(options, error, message, program_of, tmp_path):
    with pytest.raises(error, match=message):
        program_of(lambda x, w: x @ w, pg.ones((2, 3)), pg.ones(3), **options)
    assert list(tmp_path.iterdir()) == []


def test_bad_results(program_of):
    with pytest.raises(TypeError, match="output_1 is a str"):
        program_of(lambda x: (x, "done"), pg.ones(1))
    with pytest.raises(pg.ExportError, match="returns no tensor"):
        program_of(lambda x: None, pg.ones(1))


def test_bad_paths(tmp_path):
    with pytest.raises(ValueError, match=r"names no format; use .*\.onnx"):
        pg.export(pg.sin, pg.ones(1), tmp_path / "model.txt")
    with pytest.raises(FileNotFoundError, match="does not exist"):
        pg.export(pg.sin, pg.ones(1), tmp_path / "absent" / "model.onnx")


@pytest.mark.parametrize("fault", ["raises", "meets a folder"])
def test_a_failure_leaves_the_folder_as_it_was(fault, plug_in, tmp_path):
    def write(program, path):
        for suffix in (".pair", ".a", ".b"):
            path.with_suffix(suffix).write_text("new")
        if fault == "raises":
            raise OSError("the disk is full")

    plug_in(plugrad_formats=lambda: [FormatOffer(".pair", write)])
    (tmp_path / "model.a").write_text("old")
    (tmp_path / "model.b").mkdir()
    with pytest.raises(OSError, match=r"disk is full|not a regular file"):
        pg.export(pg.sin, pg.ones(1), tmp_path / "model.pair")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["model.a", "model.b"]
    assert (tmp_path / "model.a").read_text() == "old"
