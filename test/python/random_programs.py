"""Writes a random program in the `ap` dialect, and computes it in PyTorch on the way."""

import math
import random
from typing import NamedTuple

import torch
import torch.nn.functional as F

MOST_ELEMENTS, MOST_DIMS = 30_000, 4
# Around the vector widths, and beyond the elements of one task.
SIZES = (1, 1, 2, 2, 3, 4, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17, 24, 33, 64, 65, 130, 1030, 4099, 4200)
MESHES = ("", "x=2", "x=3", "x=4", "x=2,y=2", "x=2,y=3")
UNARY = {
    "neg": torch.neg,
    "tanh": torch.tanh,
    "sin": torch.sin,
    "logistic": torch.sigmoid,
    "erf": torch.erf,
    "silu": F.silu,
    "stop_gradient": torch.detach,
}
BINARY = {"add": torch.add, "sub": torch.sub, "mul": torch.mul}


class Value(NamedTuple):
    """`tensor` is in f64 even if `element` is f32."""

    name: str
    tensor: torch.Tensor
    element: str

    @property
    def shape(self):
        return list(self.tensor.shape)

    @property
    def type(self):
        return f"tensor<{'x'.join([*map(str, self.shape), self.element])}>"


class RandomProgram:
    """A function of its seed. Each of `STEPS` derives a value from `x`, or declines with None."""

    def __init__(self, seed, meshes=MESHES):
        self.random = random.Random(seed)
        self.generator = torch.Generator().manual_seed(seed)
        self.element = self.random.choice(["f32", "f64"])
        self.mesh = self.random.choice(meshes)
        self.globals, self.lines, self.layouts = [], [], {}
        self.batch, self.weights, self.parameters = {}, {}, {}
        self.outputs, self.written = {}, {}

        self.values = [self.source("parameter", self.draw_shape())]
        unused = {self.values[0].name}
        for _ in range(self.random.randint(4, 30)):
            x = self.random.choice(self.values[-self.random.choice([1, 1, 3, 30]) :])
            if (y := self.random.choice(self.STEPS)(self, x)) is not None:
                self.values.append(self.bounded(y))
                unused = unused - {x.name} | {self.values[-1].name}
        self.finish([x for x in self.values if x.name in unused])

    def __str__(self):
        head = f'module attributes {{dist.mesh = "{self.mesh}"}} {{'
        return "\n".join([head, *self.globals, "ap.entry @train {", *self.lines, "}", "}"])

    # Building blocks

    def emit(self, tensor, op, *operands, element=None):
        """In `op`, `{0}` is the first operand and `{y}` the result."""
        y = Value(f"%v{len(self.lines)}", tensor, element or self.element)
        self.lines.append(f"{y.name} = {op.format(*operands, y=y)}")
        return y

    def move(self, tensor, op, x, attributes=""):
        text = f"ap.{op} {{0.name}} {attributes} : {{0.type}} -> {{y.type}}"
        return self.emit(tensor, text, x, element=x.element)

    def apply(self, tensor, op, *operands):
        names = ", ".join(x.name for x in operands)
        return self.emit(tensor, f"ap.{op} {names} : {{y.type}}")

    def output(self, label, x):
        self.lines.append(f'ap.output "{label}", {x.name} : {x.type}')
        self.outputs[label] = x.tensor.detach()

    def draw_size(self, others):
        return self.random.choice([n for n in SIZES if n * others <= MOST_ELEMENTS])

    def draw_shape(self):
        shape = []
        for _ in range(self.random.randint(1, MOST_DIMS)):
            shape.append(self.draw_size(math.prod(shape)))
        return self.random.sample(shape, len(shape))

    def draw_dims(self, x, least=0):
        rank = len(x.shape)
        return sorted(self.random.sample(range(rank), self.random.randint(min(least, rank), rank)))

    def draw_axes(self, rank):
        dims = [[] for _ in range(rank)]
        for axis in self.random.sample("xy", 2):
            if rank and axis in self.mesh and self.random.random() < 0.7:
                self.random.choice(dims).append(axis)
        return ["+".join(axes) for axes in dims]

    def source(self, kind, shape, element=None, limit=2):
        name, element = f"{kind}{len(self.globals)}", element or self.element
        if element in ("i1", "i64"):
            given = torch.randint(limit, shape, generator=self.generator)
            tensor = given = given.bool() if element == "i1" else given
        else:
            given = torch.rand(shape, generator=self.generator) * 2 - 1
            given = given.double() if element == "f64" else given
            tensor = given.to(torch.float64, copy=True)
        (self.batch if kind == "input" else self.weights)[name] = given
        if kind == "parameter":
            self.parameters[name] = tensor.requires_grad_()
        if shape and self.random.random() < 0.6:
            self.layouts[name] = ",".join(axes or "_" for axes in self.draw_axes(len(shape)))
        x = self.emit(tensor, f"ap.read @{name} : {{y.type}}", element=element)
        self.globals.append(f"ap.global {kind} @{name} : {x.type}")
        return x

    def spread(self, x, shape, dims):
        order = sorted(range(len(dims)), key=dims.__getitem__)
        sizes = [x.shape[dims.index(dim)] if dim in dims else 1 for dim in range(len(shape))]
        tensor = x.tensor.permute(order).reshape(sizes).expand(shape)
        return self.move(tensor, "broadcast", x, f"dims {dims}")

    def spread_source(self, kind, shape, **options):
        dims = self.random.sample(range(len(shape)), self.random.randint(0, len(shape)))
        return self.spread(self.source(kind, [shape[dim] for dim in dims], **options), shape, dims)

    def partner(self, shape):
        """An earlier value, which closes a diamond, or else a new parameter."""
        fitting = [x for x in self.values if x.tensor.numel() == math.prod(shape)]
        if not fitting or self.random.random() < 0.25:
            return self.spread_source("parameter", shape)
        x = self.random.choice(fitting)
        return self.move(x.tensor.reshape(shape), "reshape", x)

    def scaled(self, x, exponent):
        factor = torch.full_like(x.tensor, 2.0**exponent)
        constant = self.emit(factor, f"ap.constant dense<{2.0**exponent:.17e}> : {{y.type}}")
        return self.apply(x.tensor * factor, "mul", x, constant)

    def bounded(self, x):
        """Values stay near 1, so that one tolerance suits them all."""
        largest = x.tensor.abs().max().item()
        return self.scaled(x, -math.floor(math.log2(largest))) if largest >= 2 else x

    def combine(self, x, other):
        # In f32 a near tie may go the other way, and take its gradient along.
        kinks = {"max": torch.maximum, "min": torch.minimum} if self.element == "f64" else {}
        name, function = self.random.choice([*BINARY.items(), *BINARY.items(), *kinks.items()])
        return self.apply(function(x.tensor, other.tensor), name, x, other)

    def fold(self, x, dims, combiner):
        function = {"sum": torch.sum, "max": torch.amax, "min": torch.amin}[combiner]
        if combiner != "sum" and self.element == "f32":
            x = self.apply(x.tensor.detach(), "stop_gradient", x)
        tensor = function(x.tensor, dims) if dims else x.tensor
        return self.move(tensor, f"reduce {combiner}", x, f"dims {dims}")

    def finish(self, ends):
        """Every unused value becomes part of the loss, in which each element has its own weight."""
        loss = self.source("parameter", [])
        for number, x in enumerate(ends):
            if self.random.random() < 0.5:
                self.output(f"end{number}", x)
            weights = self.source("input", x.shape)
            terms = self.apply(x.tensor * weights.tensor, "mul", x, weights)
            total = self.fold(terms, list(range(len(x.shape))), "sum")
            total = self.scaled(total, -int(math.log2(x.tensor.numel()) / 2))
            loss = self.apply(loss.tensor + total.tensor, "add", loss, total)
        self.output("loss", loss)
        loss.tensor.backward()

    # Steps

    def unary(self, x):
        name, function = self.random.choice(list(UNARY.items()))
        return self.apply(function(x.tensor), name, x)

    def binary(self, x):
        return self.combine(x, self.partner(x.shape))

    def select(self, x):
        mask, other = self.spread_source("input", x.shape, element="i1"), self.partner(x.shape)
        return self.apply(
            torch.where(mask.tensor, x.tensor, other.tensor), "select", mask, x, other
        )

    def transpose(self, x):
        dims = self.random.sample(range(len(x.shape)), len(x.shape))
        return self.move(x.tensor.permute(dims), "transpose", x, f"dims {dims}")

    def reshape(self, x):
        shape = x.shape[: self.random.randint(0, min(len(x.shape), MOST_DIMS - 1))]
        rest = x.tensor.numel() // math.prod(shape)
        for _ in range(self.random.randint(0, MOST_DIMS - 1 - len(shape))):
            shape.append(self.random.choice([n for n in range(1, rest + 1) if rest % n == 0]))
            rest //= shape[-1]
        return self.move(x.tensor.reshape([*shape, rest]), "reshape", x)

    def broadcast(self, x):
        if len(x.shape) == MOST_DIMS:
            return None
        dims = self.random.sample(range(len(x.shape) + 1), len(x.shape))
        size = self.draw_size(x.tensor.numel())
        shape = [x.shape[dims.index(d)] if d in dims else size for d in range(len(dims) + 1)]
        return self.spread(x, shape, dims)

    def reduce(self, x):
        return self.fold(x, self.draw_dims(x, 1), self.random.choice(["sum", "sum", "max", "min"]))

    def normalize(self, x):
        rank = len(x.shape)
        trailing = list(range(self.random.randint(0, rank), rank))
        dims = self.random.choice([trailing, trailing, self.draw_dims(x)])
        statistic = self.bounded(self.fold(x, dims, self.random.choice(["sum", "sum", "max"])))
        kept = [dim for dim in range(rank) if dim not in dims]
        return self.combine(x, self.spread(statistic, x.shape, kept))

    def matmul(self, x):
        left = "abcd"[: len(x.shape)]
        sizes = dict(zip(left, x.shape, strict=True))
        shared = [left[dim] for dim in self.draw_dims(x, 1)]
        kept = [letter for letter in left if letter not in shared or self.random.random() < 0.3]
        if len(kept) < MOST_DIMS:
            others = max(math.prod(sizes[letter] for letter in side) for side in (shared, kept))
            sizes["n"] = self.draw_size(others)
            shared, kept = [*shared, "n"], [*kept, "n"]
        right, result = ("".join(self.random.sample(side, len(side))) for side in (shared, kept))
        other = self.partner([sizes[letter] for letter in right])
        equation = f"{left},{right}->{result}"
        text = (
            f'ap.dot "{equation}" {{0.name}}, {{1.name}} : ({{0.type}}, {{1.type}}) -> {{y.type}}'
        )
        return self.emit(torch.einsum(equation, x.tensor, other.tensor), text, x, other)

    def experts(self, x):
        if not x.shape or x.shape[-1] > 130:
            return None
        x = self.move(x.tensor.reshape(-1, x.shape[-1]), "reshape", x)
        (t, h), pick = x.shape, self.random.choice
        sizes = {"h": h, "e": pick([1, 2, 3, 5]), "g": pick([1, 2]), "f": pick([1, 3, 8, 17])}
        sizes["o"], k = pick([1, 4, 9]), pick([1, 2, 3])
        if t * max(sizes["f"], sizes["o"]) > MOST_ELEMENTS:
            return None
        letters = {"": pick(["egfh", "efgh", "ehgf", "ehfg"])}
        letters |= {"bias": letters[""].replace("h", "")} if self.random.random() < 0.5 else {}
        letters |= {"down": pick(["eof", "efo"])} if self.random.random() < 0.8 else {}
        stacks = {key: self.partner([sizes[c] for c in own]) for key, own in letters.items()}
        choices = self.spread_source("input", [t, k], element="i64", limit=sizes["e"])
        weights = self.partner([t, k])

        rows = torch.einsum(f"th,{letters['']}->tegf", x.tensor, stacks[""].tensor)
        if "bias" in stacks:
            rows = rows + torch.einsum(f"{letters['bias']}->egf", stacks["bias"].tensor)
        rows = rows[:, :, 0].tanh() * rows[:, :, -1]
        if "down" in stacks:
            rows = torch.einsum(f"tef,{letters['down']}->teo", rows, stacks["down"].tensor)
        rows = rows[torch.arange(t)[:, None], choices.tensor] * weights.tensor[..., None]

        scalar = f"tensor<{self.element}>"
        formals = ", ".join(f"%a{number}: {scalar}" for number in range(sizes["g"]))
        order = ",".join(letters[key] for key in ("", "down") if key in letters)
        matrices = " ".join(f"{key}({y.name})" if key else y.name for key, y in stacks.items())
        types = ", ".join(y.type for y in (x, *stacks.values(), choices, weights))
        text = f"""ap.experts "{order}" {x.name}, {matrices} by {choices.name}, {weights.name}
            : ({types}) -> {{y.type}} {{{{
            ^bb0({formals}):
            %gate = ap.tanh %a0 : {scalar}
            %inner = ap.mul %gate, %a{sizes["g"] - 1} : {scalar}
            ap.yield %inner : {scalar}
            }}}}"""
        return self.emit(rows.sum(1), text)

    def constrain(self, x):
        dims = []
        for size, axes in zip(x.shape, self.draw_axes(len(x.shape)), strict=True):
            major = self.random.choice([1, *(n for n in (2, 3) if n < size and size % n == 0)])
            minor = f"{size // major}:{axes}" if axes else str(size // major)
            dims.append(minor if major == 1 else f"{major} x {minor}")
        return self.emit(
            x.tensor, f'dist.constrain {{0.name}} "[{", ".join(dims)}]" : {{y.type}}', x
        )

    def update_buffer(self, x):
        """The old value lives on after the write, so the new one cannot always replace it."""
        old = self.source("buffer", x.shape)
        name = next(reversed(self.weights))
        new = self.random.choice([x, self.combine(x, old), self.unary(old)])
        self.lines.append(f"ap.write @{name}, {new.name} : {new.type}")
        self.written[name] = new.tensor.detach()
        return self.combine(x, self.random.choice([old, new]))

    def along_one_dim(self, x):
        if not x.shape:
            return None
        dim = self.random.randrange(len(x.shape))
        size = self.draw_size(x.tensor.numel() // x.shape[dim])
        step = self.random.choice(self.DIM_STEPS)
        return step(self, x, dim, [*x.shape[:dim], size, *x.shape[dim + 1 :]])

    # Steps along one dimension, on which `resized` differs from the shape of `x`

    def slice_or_pad(self, x, dim, resized):
        extra = resized[dim] - x.shape[dim]
        start = self.random.randint(0, abs(extra))
        if extra < 0:
            op, tensor = "slice", x.tensor.narrow(dim, start, resized[dim])
        else:
            widths = [0, 0] * (len(resized) - 1 - dim) + [start, extra - start]
            op, tensor = "pad", F.pad(x.tensor, widths)
        return self.move(tensor, op, x, f"dim {dim} start {start}")

    def halves(self, x, dim, _):
        if (half := x.shape[dim] // 2) == 0:
            return None
        first, second = (
            self.move(x.tensor.narrow(dim, start, half), "slice", x, f"dim {dim} start {start}")
            for start in (0, half)
        )
        return self.combine(first, second)

    def concat(self, x, dim, resized):
        parts = [x, self.partner(self.random.choice([x.shape, resized]))]
        parts = self.random.sample(parts, 2) + parts[: self.random.randint(0, 1)]
        tensor = torch.cat([part.tensor for part in parts], dim)
        if tensor.numel() > MOST_ELEMENTS:
            return None
        names, types = (", ".join(getattr(p, field) for p in parts) for field in ("name", "type"))
        return self.emit(tensor, f"ap.concat {names} dim {dim} : ({types}) -> {{y.type}}")

    def scan(self, x, dim, _):
        if self.random.random() < 0.5:
            return self.emit(x.tensor.cumsum(dim), f"ap.scan {x.name} dim {dim} : {x.type}")
        tensor = x.tensor.flip(dim).cumsum(dim).flip(dim)
        return self.emit(tensor, f"ap.scan {x.name} dim {dim} reverse : {x.type}")

    def softmax(self, x, dim, _):
        return self.emit(x.tensor.softmax(dim), f"ap.softmax {x.name} dim {dim} : {x.type}")

    def lookup(self, x, dim, resized):
        if self.random.random() < 0.6:
            index = self.spread_source("input", resized, element="i64", limit=x.shape[dim])
            op, tensor = "gather", x.tensor.gather(dim, index.tensor)
        else:
            index = self.spread_source("input", x.shape, element="i64", limit=resized[dim])
            zeros = x.tensor.new_zeros(resized)
            op, tensor = "scatter_add", zeros.scatter_add(dim, index.tensor, x.tensor)
        dims = [-1 if d == dim else d for d in range(len(resized))]
        text = (
            f"ap.{op} {x.name}[{index.name}] dims {dims} : ({x.type}, {index.type}) -> {{y.type}}"
        )
        return self.emit(tensor, text)

    DIM_STEPS = (slice_or_pad, slice_or_pad, halves, concat, scan, softmax, lookup)
    STEPS = (
        *(unary, binary, along_one_dim) * 4,
        *(transpose, reshape, normalize, matmul) * 2,
        *(select, broadcast, reduce, constrain, update_buffer, experts),
    )
