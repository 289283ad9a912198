"""One attention, under each kind of mask. Its operands are parameters, so each has a gradient."""

import functools
import operator
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from layers import Batch, Layer

# A mask's term, from the queries' positions, the keys' positions and each token's document.
Term = Callable[[Tensor, Tensor, Tensor], Tensor]

TERMS: dict[str, Term] = {
    "causal": lambda query, key, ids: query >= key,
    "window": lambda query, key, ids: query - key < 40,
    "padding": lambda query, key, ids: (ids != 0)[:, None, None, :],
    "documents": lambda query, key, ids: ids[:, None, :, None] == ids[:, None, None, :],
    # One of two ranks has these queries under context parallelism.
    "striped": lambda query, key, ids: 2 * query + 1 >= key,
    "other": lambda query, key, ids: (query + 2 * key) % 3 != 0,
}


class Attention(Layer):
    def __init__(
        self,
        *terms: str,
        keys: int = 128,
        queries: int | None = None,
        heads: tuple[int, int] = (2, 2),
        width: int = 64,
        has_bias: bool = False,
        dropout: float = 0,
    ) -> None:
        """`heads` are those of the queries, and those of the keys and values."""
        super().__init__()
        self.terms, self.dropout, queries = terms, dropout, queries or keys
        # The gradient of `output` is the output.
        self.query, self.output = (
            nn.Parameter(torch.randn(2, queries, heads[0], width)) for _ in range(2)
        )
        self.key, self.value = (
            nn.Parameter(torch.randn(2, keys, heads[1], width)) for _ in range(2)
        )
        self.bias = nn.Parameter(torch.randn(1, heads[0], queries, keys)) if has_bias else None

    def batch(self, step: int) -> Batch:
        """The id 0 is padding. One sample has it on the left, and the other in holes."""
        keys = self.key.shape[1]
        holes = torch.randint(3, (keys,), generator=torch.Generator().manual_seed(step))
        return {"ids": torch.stack([torch.arange(keys) // (keys // 4 + step), holes])}

    def forward(self, ids: Tensor) -> Tensor:
        query, key = (torch.arange(x.shape[1], device=ids.device) for x in (self.query, self.key))
        terms = [TERMS[name](query[:, None], key, ids) for name in self.terms]
        mask = functools.reduce(operator.and_, terms) if terms else None
        if self.bias is not None:
            mask = self.bias if mask is None else self.bias.masked_fill(~mask, -torch.inf)
        operands = (x.transpose(1, 2) for x in (self.query, self.key, self.value))
        rate = self.dropout if self.training else 0.0
        output = F.scaled_dot_product_attention(*operands, mask, rate, enable_gqa=True)
        output = output.transpose(1, 2).float()
        # The square keeps the loss away from 0, where it would have no relative error.
        return (output * (self.output + output)).sum()
