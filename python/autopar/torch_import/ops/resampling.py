"""Antialiased resizing. The other kinds of `interpolate` have decompositions in PyTorch."""

from collections.abc import Sequence
from typing import Any

import torch

from ..syntax import TensorType
from ..value import Value, constant, widened
from .matmuls import einsum
from .registry import Unsupported, lowers


def _register(name: str) -> None:
    def weights(size: int, count: int, aligned: bool, scale: float | None, x: Value) -> Value:
        """The op is linear, and treats each direction alone, so the identity gives its matrix."""
        identity = torch.eye(size, dtype=x.dtype, device="cpu")[None, None]
        matrix = getattr(torch.ops.aten, name)(identity, [size, count], aligned, None, scale)
        return constant(matrix[0, 0])

    @lowers(name)
    def resize(
        out: TensorType, x: Value, size: Sequence[int], aligned: bool, *scales: Any
    ) -> Value:
        if not x.dtype.is_floating_point:
            raise Unsupported("on integers: convert them to floating point")
        x = widened(x)
        matrices = [weights(x.shape[2 + n], size[n], aligned, scales[n], x) for n in (0, 1)]
        return einsum(out._replace(dtype=x.dtype), "bcij,ik,jl->bckl", [x, *matrices]).to(out.dtype)


_register("_upsample_bilinear2d_aa")
_register("_upsample_bicubic2d_aa")
_register("_upsample_lanczos2d_aa")
