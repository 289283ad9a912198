"""Writes small ONNX models, from one node each or from ONNX's text format."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

import autopar

NEWEST = 29


class Op:
    """A node. An array is an input of the graph, a list or number an initializer, another Op its
    output `taken`, and None is left out."""

    def __init__(self, kind, *inputs, outputs=1, taken=0, opset=NEWEST, **attributes):
        self.kind, self.inputs, self.attributes = kind, inputs, attributes
        self.outputs, self.taken, self.opset = outputs, taken, opset


def _initializer(name, value):
    array = np.asarray(value)
    kind = onnx.TensorProto.FLOAT if array.dtype.kind == "f" else onnx.TensorProto.INT64
    kind = onnx.TensorProto.BOOL if array.dtype == bool else kind
    return helper.make_tensor(name, kind, array.shape, array.flatten().tolist())


def build(ops):
    """One model for the named ops of one opset, and its batch. Its outputs are "NAME.0" and on."""
    graph, batch = onnx.GraphProto(), {}

    def add(name, value):
        if isinstance(value, Op):
            inputs = [add(f"{name}.in{number}", each) for number, each in enumerate(value.inputs)]
            outputs = [f"{name}.{number}" for number in range(value.outputs)]
            graph.node.append(helper.make_node(value.kind, inputs, outputs, **value.attributes))
            return outputs[value.taken]
        if isinstance(value, np.ndarray):
            batch[name] = value
            kind = helper.np_dtype_to_tensor_dtype(value.dtype)
            graph.input.append(helper.make_tensor_value_info(name, kind, value.shape))
        elif value is not None:
            graph.initializer.append(_initializer(name, value))
        return "" if value is None else name

    for name, op in ops.items():
        add(name, op)
        graph.output.extend(onnx.ValueInfoProto(name=f"{name}.{n}") for n in range(op.outputs))
    (opset,) = {op.opset for op in ops.values()}
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("ai.onnx.preview", 1)]
    return helper.make_model(graph, opset_imports=opsets), batch


def parse(text, opset=20, **initializers):
    """`text` is a graph, and the functions that it calls, which are in the domain `own`."""
    model = onnx.parser.parse_model(f'<opset_import: ["": {opset}, "own": 1]> {text}')
    for name, value in initializers.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    return model


def load(model, folder, **options):
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return autopar.from_onnx(folder / "model.onnx", **options)


def evaluate(program, batch, **strategy):
    with autopar.Trainer(autopar.compile(program, strategy), program.weights()) as trainer:
        return trainer.evaluate({name: x for name, x in batch.items() if 0 not in x.shape})
