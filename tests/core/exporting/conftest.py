import numpy as np
import pytest

import plugrad as pg


class Exported:
    """A model that has passed ONNX's checker, loaded into ONNX Runtime."""

    def __init__(self, path):
        import onnx
        import onnxruntime

        onnx.checker.check_model(path, full_check=True)
        self.graph = onnx.load(path, load_external_data=False).graph
        self.ops = [node.op_type for node in self.graph.node]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self.session = onnxruntime.InferenceSession(path, options)

    def __call__(self, *inputs, **state):
        names = [port.name for port in self.graph.input]
        feed = dict(zip(names, map(np.asarray, inputs), strict=False))
        return self.session.run(None, feed | state)


@pytest.fixture
def to_onnx(tmp_path):
    """`to_onnx(function, *args, **options)` exports it, and gives a function of arrays."""
    pytest.importorskip("onnx")
    pytest.importorskip("onnxruntime")

    def export(function, *args, **options):
        return Exported(pg.export(function, args, tmp_path / "model.onnx", **options)[0])

    return export
