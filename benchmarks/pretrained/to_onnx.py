"""Write an inference workload as PyTorch exports it: `to_onnx FOLDER '[workload, odd, sizes]'`."""

import json
import sys
from pathlib import Path

import numpy as np
import torch

from benchmarks.pretrained.with_torch import Library


def main(folder, request):
    workload, odd, sizes = json.loads(request)
    library = Library(compiled=False)
    library.inference = lambda model, batches: (model, batches[0])
    model, batch = library.build(workload, odd, **sizes)
    inputs = {f"input{index}": x.numpy() for index, x in enumerate(batch)}
    folder.mkdir()
    torch.onnx.export(model, batch, folder / "model.onnx", input_names=list(inputs), verbose=False)
    np.savez(folder / "inputs.npz", **inputs)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
