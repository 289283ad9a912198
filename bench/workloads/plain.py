"""Llama, and GPT-2 with a padding mask and dropout, for machines without `transformers`."""

import dataclasses

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from workloads.gpt import GPT, GPTWorkload
from workloads.text import IGNORED


@dataclasses.dataclass(frozen=True)
class MaskedGPTWorkload(GPTWorkload):
    """The samples' lengths rise evenly from a quarter of `length` to all of it."""

    dropout: float = 0.1

    def model(self) -> nn.Module:
        torch.manual_seed(0)
        return MaskedGPT(self)

    def batch(self, step: int) -> dict[str, Tensor]:
        batch = super().batch(step)
        lengths = torch.linspace(self.length // 4, self.length, self.batch_size)
        is_token = lengths.unsqueeze(1) > torch.arange(self.length)
        return batch | {"mask": is_token, "targets": batch["targets"].where(is_token, IGNORED)}


class MaskedGPT(GPT):
    def __init__(self, size: MaskedGPTWorkload) -> None:
        super().__init__(size)
        self.drop = nn.Dropout(size.dropout)

    def forward(self, tokens: Tensor, targets: Tensor, mask: Tensor) -> Tensor:
        positions = torch.arange(tokens.shape[1], device=tokens.device)
        attended = (positions[:, None] >= positions) & mask[:, None, None, :]
        rate = self.drop.p if self.training else 0.0
        x = self.drop(self.embed(tokens) + self.positions(positions))
        for block in self.blocks:
            x = x + self.drop(block.attend(x, attn_mask=attended, dropout_p=rate))
            x = x + self.drop(block.mlp(x))
        logits = F.linear(self.norm(x), self.embed.weight)
        return F.cross_entropy(logits.flatten(0, 1), targets.flatten(), ignore_index=IGNORED)


@dataclasses.dataclass(frozen=True)
class PlainLlamaWorkload(GPTWorkload):
    """Llama 3.2 with tied embeddings, without its scaling of the rotary frequencies."""

    mlp_width: int
    key_value_heads: int
    #: If set, a row holds several documents, whose positions restart and which see only themselves.
    packed: bool = False

    architecture = "plain_llama"
    clip_norm = 1

    def model(self) -> nn.Module:
        torch.manual_seed(0)
        return Llama(self)

    def batch(self, step: int) -> dict[str, Tensor]:
        batch = super().batch(step)
        if self.packed:
            periods = self.length // 5 + step + 7 * torch.arange(self.batch_size)
            batch["positions"] = torch.arange(self.length) % periods[:, None]
        return batch

    def flops(self) -> int:
        """Attention is counted below the diagonal only."""
        key_width = self.width // self.heads * self.key_value_heads
        layer = 2 * self.width + 2 * key_width + 3 * self.mlp_width + self.length
        tokens = self.batch_size * self.length
        return 6 * tokens * self.width * (self.layers * layer + self.vocabulary)

    def most_tensor_shards(self) -> int:
        return self.key_value_heads


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, dim=-1)
    return x * cos.to(x.dtype) + torch.cat([-second, first], dim=-1) * sin.to(x.dtype)


class LlamaBlock(nn.Module):
    def __init__(self, size: PlainLlamaWorkload) -> None:
        super().__init__()
        width, self.head_width = size.width, size.width // size.heads
        key_width = self.head_width * size.key_value_heads
        self.attention_norm, self.mlp_norm = nn.RMSNorm(width, 1e-5), nn.RMSNorm(width, 1e-5)
        self.query, self.out = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.key, self.value = (nn.Linear(width, key_width, bias=False) for _ in range(2))
        self.gate, self.up = (nn.Linear(width, size.mlp_width, bias=False) for _ in range(2))
        self.down = nn.Linear(size.mlp_width, width, bias=False)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, mask: Tensor | None) -> Tensor:
        normal = self.attention_norm(x)
        query, key, value = (
            project(normal).unflatten(-1, (-1, self.head_width)).transpose(1, 2)
            for project in (self.query, self.key, self.value)
        )
        query, key = rotate(query, cos, sin), rotate(key, cos, sin)
        attended = F.scaled_dot_product_attention(
            query, key, value, mask, is_causal=mask is None, enable_gqa=True
        )
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        normal = self.mlp_norm(x)
        return x + self.down(F.silu(self.gate(normal)) * self.up(normal))


class Llama(nn.Module):
    def __init__(self, size: PlainLlamaWorkload) -> None:
        super().__init__()
        self.head_width = size.width // size.heads
        weight = torch.empty(size.vocabulary, size.width).normal_(std=0.02)
        self.embed = nn.Embedding.from_pretrained(weight, freeze=False)
        self.blocks = nn.ModuleList(LlamaBlock(size) for _ in range(size.layers))
        self.norm = nn.RMSNorm(size.width, 1e-5)

    def forward(self, tokens: Tensor, targets: Tensor, positions: Tensor | None = None) -> Tensor:
        index, mask = torch.arange(tokens.shape[1], device=tokens.device), None
        if positions is None:
            positions = index[None]
        else:
            starts = index - positions
            mask = (index[:, None] >= index) & (starts[:, None, :, None] == starts[:, None, None])
        exponents = torch.arange(0, self.head_width, 2, device=tokens.device) / self.head_width
        angles = positions[:, None, :, None] * 500_000.0**-exponents
        angles = torch.cat([angles, angles], dim=-1)
        x, cos, sin = self.embed(tokens), angles.cos(), angles.sin()
        for block in self.blocks:
            x = block(x, cos, sin, mask)
        logits = F.linear(self.norm(x), self.embed.weight)
        return F.cross_entropy(logits.flatten(0, 1), targets.flatten())
