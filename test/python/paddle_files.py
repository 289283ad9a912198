"""Saves programs with real Paddle, 2.6 or 3, beside its own loss and gradients.

usage: python paddle_files.py FOLDER NAME...
       python paddle_files.py FOLDER seeds         makes the seeds of fuzz-paddle
       python paddle_files.py ARCHIVE.tar.xz       makes the tests' files of Paddle 2.6

A name is a family of paddle_cases.py or a model of paddle_models.py. With "_training" after it, the
reference runs in training mode. NAME.npz holds the batch (in.INPUT), the loss, each gradient
(grad.NAME), and each tensor after the forward pass (after.NAME).
Paddle and PyTorch do not share a process well, so the tests run this as a program.
"""

import functools
import json
import re
import sys
import tarfile
import tempfile
import warnings
from pathlib import Path

import numpy as np
import paddle
from paddle import nn
from paddle.static import InputSpec

import paddle_cases
import paddle_models


def flatten(results):
    if isinstance(results, (list, tuple)):
        return [tensor for item in results for tensor in flatten(item)]
    return [results]


class Case(nn.Layer):
    """Multiplies each result by a parameter, whose gradient is then that result."""

    def __init__(self, function, *operands):
        super().__init__()
        self.function = function() if isinstance(function, (type, functools.partial)) else function
        self.operands = [f"operand{number}" for number in range(len(operands))]
        for name, given in zip(self.operands, operands, strict=True):
            if isinstance(given, tuple):
                self.add_parameter(name, self.create_parameter(given))
            else:
                self.register_buffer(name, paddle.to_tensor(given))
        shapes = [result.shape for result in self.call()]
        self.results = nn.ParameterList([self.create_parameter(shape or [1]) for shape in shapes])

    def call(self):
        return flatten(self.function(*[getattr(self, name) for name in self.operands]))

    def forward(self):
        results = enumerate(self.call())
        return sum((y.astype("float32") * self.results[number]).sum() for number, y in results)


class Family(nn.Layer):
    def __init__(self, cases):
        super().__init__()
        for name, case in cases.items():
            self.add_sublayer("case_" + name, Case(*case))

    def forward(self, x):
        return x.sum() * self.add_cases()

    @paddle.jit.not_to_static
    def add_cases(self):
        return sum(case() for case in self.children())


def make(name):
    """Returns a layer that gives a loss, and its batch."""
    if name not in paddle_cases.FAMILIES:
        return paddle_models.make(name.removesuffix("_training"))
    model, random = Family(paddle_cases.FAMILIES[name]), np.random.default_rng(0)
    for key, tensor in model.named_parameters():
        values = random.standard_normal(tensor.shape).astype("float32")
        tensor.set_value(abs(values) if key.endswith("_variance") else values)
    return model, {"x": np.ones(1, "float32")}


def save(folder, name):
    paddle.seed(0)
    model, batch = make(name)
    specs = [InputSpec([None, *x.shape[1:]], x.dtype, key) for key, x in batch.items()]
    paddle.jit.save(model, f"{folder}/{name}", specs)
    model.train() if name.endswith("_training") else model.eval()
    for part in model.sublayers():
        # Paddle gives a recurrent layer no gradient in evaluation mode.
        if isinstance(part, (nn.SimpleRNN, nn.GRU, nn.LSTM)):
            part.train()
    loss = type(model).forward(model, *map(paddle.to_tensor, batch.values()))
    loss.backward()
    state = model.state_dict()
    arrays = {f"in.{key}": value for key, value in batch.items()}
    arrays |= {f"after.{t.name}": t.numpy() for t in state.values()}
    arrays |= {f"grad.{t.name}": t.grad.numpy() for t in state.values() if t.grad is not None}
    keys = json.dumps({tensor.name: key for key, tensor in state.items()})
    np.savez(f"{folder}/{name}.npz", loss=loss.numpy(), keys=keys, **arrays)


def shorten_tracebacks(path):
    """Many ops of a legacy program have one. This keeps our own frames, without their folder."""
    program = paddle.base.proto.framework_pb2.ProgramDesc.FromString(path.read_bytes())
    for attribute in (a for block in program.blocks for op in block.ops for a in op.attrs):
        if attribute.name == "op_callstack":
            kept = (x for x in attribute.strings if re.search(r'paddle_\w+\.py"', x))
            attribute.strings[:] = [re.sub(r'"/.*/', '"', x) for x in kept]
    path.write_bytes(program.SerializeToString())


def archive(path):
    with tempfile.TemporaryDirectory() as folder, tarfile.open(path, "w:xz") as packed:
        for name in [*paddle_cases.FAMILIES, *paddle_models.MODELS]:
            save(folder, name)
        paddle_models.save_static(folder)
        for file in sorted(Path(folder).iterdir()):
            if file.suffix == ".pdmodel":
                shorten_tracebacks(file)
            with file.open("rb") as contents:
                entry = tarfile.TarInfo(file.name)
                entry.size = file.stat().st_size
                packed.addfile(entry, contents)


def write_seeds(folder):
    """A seed of fuzz-paddle is a program, and then each file beside it after "\\n@@SUFFIX\\n"."""
    program = ".pdmodel" if paddle_cases.IS_LEGACY else ".json"
    with tempfile.TemporaryDirectory() as scratch:
        for family, cases in paddle_cases.FAMILIES.items():
            for name, case in cases.items():
                spec = InputSpec([1], "float32", "x")
                paddle.jit.save(Family({name: case}), f"{scratch}/{family}-{name}", [spec])
        save(scratch, "flow")
        paddle_models.save_static(scratch)
        for number, path in enumerate(sorted(Path(scratch).glob("*" + program))):
            if paddle_cases.IS_LEGACY:
                shorten_tracebacks(path)
            seed = path.read_bytes()
            # Without its weights, a seed still imports after its shapes have changed.
            for suffix in [".pdparams", *[".pdiparams", ".pdiparams.info"] * (number % 8 == 0)]:
                if (beside := path.with_suffix(suffix)).exists():
                    seed += f"\n@@{suffix}\n".encode() + beside.read_bytes()
            Path(folder, path.name).write_bytes(seed)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1].endswith(".tar.xz"):
        archive(sys.argv[1])
    for argument in sys.argv[2:]:
        Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
        if special := {"static": paddle_models.save_static, "seeds": write_seeds}.get(argument):
            special(sys.argv[1])
        else:
            save(sys.argv[1], argument)
