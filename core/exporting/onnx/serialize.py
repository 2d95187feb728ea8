"""Naming a graph's values, and writing it with the onnx package."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from onnx import helper

from plugrad.exporting.formats import ExportedProgram
from plugrad.exporting.names import Names
from plugrad.exporting.onnx.nodes import Body, Node, Wire, constant

OPSET = 20
_SMALL_BYTES = 1024  # shape inference reads shapes and axes, so these stay in the model
_ALIGNMENT = 4096  # lets a runtime map the data file
_TENSOR_OVERHEAD = 16  # at most, for the tag and the lengths around a tensor's elements


def save(body: Body, program: ExportedProgram, path: Path, external_data: bool) -> None:
    """Write the model, with its weights beside it if that is asked for or they do not fit."""
    ports = [*program.inputs, *program.state]
    names = Names([*ports, *program.outputs, *program.weights])
    results = [*program.outputs, *(names.claim(f"new_{name}") for name in program.state)]
    namer = _Namer(names)
    graph = namer.graph(body, program.name or "model", ports, results)
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model_gen_version(graph, opset_imports=opsets, producer_name="plugrad")

    # An input that has an initializer is optional, so the state starts as it was exported.
    state = {name: np.asarray(constant(array).array) for name, array in program.state.items()}
    large = []
    for name, array in (namer.constants | state).items():
        tensor = model.graph.initializer.add(name=name, dims=array.shape)
        tensor.data_type = _data_type(array.dtype)
        if array.nbytes <= _SMALL_BYTES:
            tensor.raw_data = array.tobytes()
        else:
            large.append((tensor, array))
    size = model.ByteSize() + sum(array.nbytes + _TENSOR_OVERHEAD for _, array in large)
    if large and (external_data or size >= onnx.checker.MAXIMUM_PROTOBUF):
        with path.with_name(f"{path.name}.data").open("wb") as file:
            for tensor, array in large:
                _store_outside(tensor, array, file)
    else:
        for tensor, array in large:
            tensor.raw_data = array.tobytes()
    path.write_bytes(model.SerializeToString())
    onnx.checker.check_model(path)


def _data_type(dtype: np.dtype) -> int:
    if dtype.name == "bfloat16":  # which onnx knows only from 1.19 on
        return onnx.TensorProto.BFLOAT16
    return helper.np_dtype_to_tensor_dtype(dtype)


def _store_outside(tensor: onnx.TensorProto, array: np.ndarray, file: BinaryIO) -> None:
    offset = file.seek(-file.tell() % _ALIGNMENT, 1)
    file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    place = {"location": Path(file.name).name, "offset": offset, "length": array.nbytes}
    for key, value in place.items():
        tensor.external_data.add(key=key, value=str(value))


class _Namer:
    """Makes the messages of graphs, and gathers their constants for the outermost one."""

    def __init__(self, names: Names) -> None:
        self.constants: dict[str, np.ndarray] = {}
        self._names, self._node_names = names, Names()
        self._of_wires: dict[Wire, str] = {}
        self._of_literals: dict[Any, str] = {}

    def graph(
        self, body: Body, name: str, inputs: Sequence[str], outputs: Sequence[str]
    ) -> onnx.GraphProto:
        self._of_wires.update(zip(body.inputs, inputs, strict=True))
        inner = dict.fromkeys(wire for node in body.nodes for wire in node.outputs)
        results, copies = [], []
        for wire, output in zip(body.outputs, outputs, strict=True):
            results.append(wire if wire in inner else Wire(wire.dtype, shape=wire.shape))
            if wire not in inner:  # an input, a constant, or another output
                copies.append(Node("Identity", [wire], results[-1:], {}, None))
            inner.pop(wire, None)
            self._of_wires[results[-1]] = output
        nodes = list(map(self._node, [*body.nodes, *copies]))
        # A runtime fuses more when it knows which free sizes are equal.
        known = self._described([wire for wire in inner if wire.shape is not None])
        ports = self._described(body.inputs), self._described(results)
        return helper.make_graph(nodes, name, *ports, value_info=known)

    def _described(self, wires: Sequence[Wire]) -> list[onnx.ValueInfoProto]:
        return [
            helper.make_tensor_value_info(self._of_wires[x], _data_type(x.dtype), x.shape)
            for x in wires
        ]

    def _node(self, node: Node) -> onnx.NodeProto:
        origin = node.source.op.name if node.source else node.op.lower()
        inputs = [self._name(wire, "constant") for wire in node.inputs]
        outputs = [self._name(wire, origin) for wire in node.outputs]
        attributes = {key: self._attribute(key, value) for key, value in node.attributes.items()}
        name = self._node_names.claim(node.failure or origin)  # runtimes quote it in their errors
        return helper.make_node(node.op, inputs, outputs, name, **attributes)

    def _attribute(self, key: str, value: Any) -> Any:
        if isinstance(value, Body):
            inputs = [self._names.claim(f"{key}_input") for _ in value.inputs]
            outputs = [self._names.claim(f"{key}_output") for _ in value.outputs]
            return self.graph(value, key, inputs, outputs)
        return _data_type(value) if isinstance(value, np.dtype) else value

    def _name(self, wire: Wire, wanted: str) -> str:
        if wire in self._of_wires:
            return self._of_wires[wire]
        if wire.array is None:
            name = self._names.claim(wanted)
        else:
            name = wire.name or self._literal(wire.array)
            self.constants[name] = wire.array
        self._of_wires[wire] = name
        return name

    def _literal(self, array: np.ndarray) -> str:
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._of_literals:
            self._of_literals[key] = self._names.claim("constant")
        return self._of_literals[key]
