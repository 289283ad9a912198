"""Small models that each exercise one part of the GPU path.

A parameter is named after what its gradient depends on, so that a wrong one points to the cause.
"""

import itertools
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import autopar
from workloads.base import draw_tokens

Batch = dict[str, Tensor]


def draw(step: int, *shape: int) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(100 + step))


def distance(x: Tensor, target: Tensor) -> Tensor:
    """Half the squared error of an average row."""
    return (x - target).square().sum(-1).mean() / 2


class Layer(nn.Module):
    def batch(self, step: int) -> Batch:
        """Returns the keyword arguments of `forward`."""
        raise NotImplementedError


class Chain(Layer):
    """Linear layers with a tanh-GELU after each but the last."""

    def __init__(self, rows: int, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.rows, self.widths = rows, widths
        pairs = itertools.pairwise(widths)
        self.linear = nn.ModuleDict({f"{a}_to_{b}": nn.Linear(a, b) for a, b in pairs})
        for layer in self.linear.values():
            nn.init.kaiming_normal_(layer.weight)
            nn.init.normal_(layer.bias, std=0.5)

    def batch(self, step: int) -> Batch:
        return {
            "x": draw(step, self.rows, self.widths[0]),
            "target": draw(step + 50, self.rows, self.widths[-1]),
        }

    def forward(self, x: Tensor, target: Tensor) -> Tensor:
        *hidden, last = self.linear.values()
        for layer in hidden:
            x = F.gelu(layer(x), approximate="tanh")
        return distance(last(x), target)


class Norms(Layer):
    """Each norm has an input of its own, whose gradient is that of a parameter."""

    # The rows of each width. They reach from less than a warp to more than a block's registers.
    SHAPES = ((300, 8), (70, 100), (40, 768), (12, 2048), (3, 8200))

    def __init__(self) -> None:
        super().__init__()
        self.norms, self.inputs = nn.ModuleDict(), nn.ParameterDict()
        for (rows, width), kind in itertools.product(self.SHAPES, (nn.LayerNorm, nn.RMSNorm)):
            name = f"{kind.__name__}_{width}"
            self.norms[name] = kind(width, eps=1e-5)
            self.inputs[name] = nn.Parameter(torch.randn(rows, width) + 0.5)
        for parameter in self.norms.parameters():
            nn.init.normal_(parameter, mean=1, std=0.3)

    def batch(self, step: int) -> Batch:
        return {"noise": draw(step, max(rows * width for rows, width in self.SHAPES))}

    def forward(self, noise: Tensor) -> Tensor:
        return sum(
            distance(self.norms[name](x), noise[: x.numel()].view_as(x))
            for name, x in self.inputs.items()
        )


class Embeddings(Layer):
    """Half of the batch is one padding token. Most rows of the large table get no gradient."""

    def __init__(self) -> None:
        super().__init__()
        self.narrow, self.wide = nn.Embedding(3001, 7), nn.Embedding(203, 136)
        self.skips_padding = nn.Embedding(203, 16, padding_idx=1)

    def batch(self, step: int) -> Batch:
        tokens = draw_tokens(step, (4, 300), 2, 3001)
        tokens[:, 150:] = 1
        return {"tokens": tokens, "target": draw(step, 4, 300, 136)}

    def forward(self, tokens: Tensor, target: Tensor) -> Tensor:
        return sum(
            distance(table(tokens % table.num_embeddings), target[..., : table.embedding_dim])
            for table in self.children()
        )


class ManyParameters(Layer):
    """Their sizes repeat, and most are no multiple of a vector's."""

    SIZES = (1, 3, 8, 64, 250, 1031)

    def __init__(self, count: int) -> None:
        super().__init__()
        sizes = itertools.islice(itertools.cycle(self.SIZES), count)
        self.vectors = nn.ParameterList(torch.randn(size) for size in sizes)
        self.matrix = nn.Linear(136, 520)

    def batch(self, step: int) -> Batch:
        return {"target": draw(step, max(self.SIZES)), "x": draw(step, 16, 136)}

    def forward(self, target: Tensor, x: Tensor) -> Tensor:
        parts = {size: target[:size] for size in self.SIZES}
        # No two gradients are alike, and the matrix's does not outweigh the others in their norm.
        terms = ((vector - parts[len(vector)]).square().sum() for vector in self.vectors)
        return distance(self.matrix(x), x[:, :1]) + sum(terms)


# Each function, and the size below which its error counts as absolute.
FUNCTIONS: dict[str, tuple[Callable[[Tensor], Tensor], float]] = {
    "to_bf16": (lambda x: x.bfloat16(), 1e-30),
    "to_f16": (lambda x: x.half(), 1e-30),
    "exp": (torch.exp, 1e-30),
    "tanh": (torch.tanh, 1e-30),
    "sigmoid": (torch.sigmoid, 0.25),
    "silu": (F.silu, 0.5),
    "gelu": (F.gelu, 0.5),
    "tanh_gelu": (lambda x: F.gelu(x, approximate="tanh"), 0.5),
}


class Functions(Layer):
    """A gradient is a function's values over their sizes, so each element's error is relative."""

    SIZE = 4099

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype
        self.function = nn.ParameterDict({name: torch.zeros(self.SIZE) for name in FUNCTIONS})

    def batch(self, step: int) -> Batch:
        x = (draw(step, self.SIZE) * torch.logspace(-3, 0.8, self.SIZE)).to(self.dtype).float()
        if self.dtype == torch.float32:
            # Every other number lies halfway between two of bf16.
            x[::2] = (x[::2].view(torch.int32) & ~0xFFFF | 0x8000).view(torch.float32)
        sizes = [f(x).float().abs().clamp(min=floor) for f, floor in FUNCTIONS.values()]
        return {"x": x, "sizes": torch.stack(sizes)}

    def forward(self, x: Tensor, sizes: Tensor) -> Tensor:
        return sum(
            (self.function[name] * (function(x.to(self.dtype)).float() / size)).sum()
            for (name, (function, _)), size in zip(FUNCTIONS.items(), sizes, strict=True)
        )


class Convolutions(Layer):
    """Its activations are smooth, since rounding changes what a ReLU or a maximum selects."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(3, 16, 7, stride=2, padding=3, bias=False)
        self.norm = nn.BatchNorm2d(16)
        self.dilated = nn.Conv2d(16, 16, 3, padding=2, dilation=2)
        self.depthwise = nn.Conv2d(16, 16, 3, padding=1, groups=16)
        self.pointwise = nn.Conv2d(16, 24, 1)
        self.transposed = nn.ConvTranspose2d(24, 8, 2, stride=2)
        self.patches = nn.Conv2d(8, 32, 4, stride=4)

    def batch(self, step: int) -> Batch:
        return {"images": draw(step, 4, 3, 16, 16), "target": draw(step, 4, 32, 2, 2)}

    def forward(self, images: Tensor, target: Tensor) -> Tensor:
        x = F.avg_pool2d(self.norm(self.stem(images)), 2)
        for layer in self.dilated, self.depthwise, self.pointwise, self.transposed, self.patches:
            x = layer(F.gelu(2 * x))
        return distance(x, target)


class Sorting(Layer):
    def __init__(self) -> None:
        super().__init__()
        self.sorted, self.top_k, self.scanned, self.pooled = (
            nn.Parameter(torch.randn(6, 300)) for _ in range(4)
        )

    def batch(self, step: int) -> Batch:
        return {"target": draw(step, 6, 300)}

    def forward(self, target: Tensor) -> Tensor:
        results = (
            self.sorted.sort().values,
            self.top_k.topk(9).values,
            self.scanned.cumsum(-1) / 20,
            F.max_pool2d(self.pooled[None], 2)[0],
        )
        return sum(distance(x, target[: len(x), : x.shape[1]]) for x in results)


class Mixture(Layer):
    """A token's id chooses its two experts, so rounding cannot. The last expert gets no rows."""

    def __init__(self, width: int = 32, vocabulary: int = 203, experts: int = 6) -> None:
        super().__init__()
        self.embed, self.head = nn.Embedding(vocabulary, width), nn.Linear(width, vocabulary)
        self.router = nn.Linear(width, 2)
        self.up = nn.Parameter(torch.randn(experts, 4 * width, width) / width**0.5)
        self.bias = nn.Parameter(torch.randn(experts, 4 * width))
        self.down = nn.Parameter(torch.randn(experts, width, 2 * width) / width**0.5)

    def batch(self, step: int) -> Batch:
        tokens, targets = draw_tokens(step, (2, 2, 128), 0, self.embed.num_embeddings)
        return {"tokens": tokens, "targets": targets}

    def forward(self, tokens: Tensor, targets: Tensor) -> Tensor:
        x = self.embed(tokens)
        choices = torch.stack([tokens % 2, tokens % (len(self.up) - 1)], dim=-1)
        weights = self.router(x).softmax(-1)
        x = autopar.experts(x, choices, weights, self.up, self.down, up_bias=self.bias)
        return F.cross_entropy(self.head(x).flatten(0, 1), targets.flatten())
