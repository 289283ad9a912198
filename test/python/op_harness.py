"""Runs many op cases as one program, in PyTorch and in autopar."""

import functools
import inspect
import random
from typing import NamedTuple

import torch

import autopar
from op_cases import GROUPS
from op_cases.operands import OPERANDS

SPLIT_MESH = "x=2,y=3"


class Result(NamedTuple):
    """The results of a run. Both fields map "case.name" to a tensor."""

    values: dict
    gradients: dict


def is_parameter(operand):
    """A step of SGD would not reveal the gradient of an infinite or NaN element."""
    return operand.is_floating_point() and bool(operand.isfinite().all())


class Case(torch.nn.Module):
    """Floating-point operands are parameters. They are at least f32 and are cast to `dtype` here,
    so that a step of SGD reveals their gradients."""

    def __init__(self, function, dtype):
        super().__init__()
        self.function, self.dtype = function, dtype
        self.names = list(inspect.signature(function).parameters)
        for name in self.names:
            operand = OPERANDS[name]
            if is_parameter(operand):
                stored = operand.to(dtype).to(torch.promote_types(dtype, torch.float32), copy=True)
                self.register_parameter(name, torch.nn.Parameter(stored))
        # Each output element has its own weight in the loss, so that a misplaced gradient shows.
        generator = torch.Generator().manual_seed(1)
        self.weights = [
            torch.randint(4, 13, output.shape, generator=generator).double() / 8
            for output in self(OPERANDS)
        ]

    def forward(self, batch):
        operands = (
            getattr(self, name).to(self.dtype) if name in self._parameters else batch[name]
            for name in self.names
        )
        outputs = self.function(*operands)
        return outputs if isinstance(outputs, tuple) else (outputs,)


class Cases(torch.nn.Module):
    """Gives a loss in training mode, and every case's outputs in evaluation mode."""

    def __init__(self, functions, dtype):
        super().__init__()
        self.cases = torch.nn.ModuleList(Case(function, dtype) for function in functions.values())
        self.names = list(functions)
        self.anchor = torch.nn.Parameter(torch.zeros((), dtype=torch.float64))

    def forward(self, **batch):
        loss, values = self.anchor, {}
        for name, case in zip(self.names, self.cases, strict=True):
            for number, output in enumerate(case(batch)):
                values[f"{name}.{number}"] = output
                if self.training and output.requires_grad:
                    loss = loss + (output * case.weights[number]).sum()
        return loss if self.training else values

    def batch(self):
        used = {name for case in self.cases for name in case.names}
        return {k: v for k, v in OPERANDS.items() if k in used and not is_parameter(v)}

    def operands(self):
        """Each parameter's name in the results, its name in the model, and the parameter."""
        for number, (name, case) in enumerate(zip(self.names, self.cases, strict=True)):
            for operand, parameter in case.named_parameters():
                yield f"{name}.{operand}", f"cases.{number}.{operand}", parameter


def build(group, only, dtype):
    return Cases({k: v for k, v in GROUPS[group].items() if only in (None, k)}, dtype)


@functools.cache
def in_pytorch(group, dtype):
    model = build(group, None, dtype)
    model(**model.batch()).backward()
    gradients = {
        name: torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
        for name, _, parameter in model.operands()
    }
    values = model.eval()(**model.batch())
    return Result({name: value.detach() for name, value in values.items()}, gradients)


@functools.cache
def imported(group, only, dtype):
    model = build(group, only, dtype)
    return model, autopar.from_torch(model, model.batch())


def random_layout(name, rank, seed):
    """A layout depends only on the name and the seed, not on the other cases in the program."""
    choose = random.Random(f"{name} {seed}")
    dims = [[] for _ in range(rank)]
    for axis in choose.choice(["x", "y", "xy", "yx"]):
        choose.choice(dims).append(axis)
    return ",".join("+".join(axes) or "_" for axes in dims)


def _run(group, only, dtype, seed, target):
    model, program = imported(group, only, dtype)
    strategy = {"optimizer": {"type": "sgd", "lr": 1.0}, "target": target}
    if seed is not None:
        tensors = [*model.operands(), *((name, name, t) for name, t in model.batch().items())]
        strategy["mesh"] = SPLIT_MESH
        strategy["layouts"] = {
            path: random_layout(name, t.dim(), seed) for name, path, t in tensors if t.dim()
        }
    with autopar.Trainer(autopar.compile(program, strategy), model.state_dict()) as trainer:
        values = trainer.evaluate(model.batch())
        trainer.step(model.batch())
        after = trainer.state_dict()
    return Result(values, {name: p.detach() - after[path] for name, path, p in model.operands()})


@functools.cache
def _run_group(group, dtype, seed, target):
    try:
        return _run(group, None, dtype, seed, target)
    except autopar.Error as error:
        return error


def in_autopar(group, case, dtype, seed, target):
    """If the group's program is refused, the case runs alone, so that only the faulty one fails."""
    result = _run_group(group, dtype, seed, target)
    if isinstance(result, autopar.Error):
        return _run(group, case, dtype, seed, target)
    return result


def group_error(group, dtype, seed, target):
    result = _run_group(group, dtype, seed, target)
    return result if isinstance(result, autopar.Error) else None
