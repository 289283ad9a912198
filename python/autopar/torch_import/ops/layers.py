"""Layers that the dialect has as composite ops."""

import math
import re
from collections.abc import Sequence
from typing import Any

import torch

from .. import syntax
from ..primitives import reshape
from ..syntax import TensorType
from ..value import Value, broadcast, compute_type, filled, functional, plain, refused, splat
from .registry import Unsupported, lowers


@lowers("embedding")
def embedding(
    out: TensorType, table: Value, indices: Value, padding: int, by_frequency: bool, sparse: bool
) -> Value:
    if by_frequency:
        raise Unsupported("with scale_grad_by_freq")
    if not table.dtype.is_floating_point:
        raise Unsupported("on a table of integers: index the table instead")
    attributes = f" {{padding_index = {padding}}}" if padding >= 0 else ""
    return functional(f"embedding %_, %_{attributes}", [table, indices.to(torch.int64)], out.shape)


def _normalized(
    name: str, x: Value, shape: Sequence[int], eps: float, *affine: tuple[Value | None, int]
) -> Value:
    """`affine` holds each weight, and the value that stands for it if it is absent."""
    dtype = x.dtype
    if any(weight is not None and weight.dtype != dtype for weight, _ in affine):
        dtype = compute_type(dtype)
    weights = [filled(default if w is None else w, shape, dtype) for w, default in affine]
    text = f"{name} %_{', %_' * len(weights)} {{eps = {syntax.scalar(eps)}}}"
    return functional(text, [x.to(dtype), *weights], x.shape)


@lowers("layer_norm")
def layer_norm(
    out: TensorType,
    x: Value,
    shape: Sequence[int],
    weight: Value | None,
    bias: Value | None,
    eps: float,
    *_: Any,
) -> Value:
    return _normalized("layer_norm", x, shape, eps, (weight, 1), (bias, 0)).to(out.dtype)


@lowers("rms_norm")
def rms_norm(
    out: TensorType, x: Value, shape: Sequence[int], weight: Value | None, eps: float | None
) -> Value:
    eps = torch.finfo(compute_type(x.dtype)).eps if eps is None else eps
    return _normalized("rms_norm", x, shape, eps, (weight, 1)).to(out.dtype)


def channel_affine(x: Value, weight: Value | None, bias: Value | None) -> list[Value]:
    """The weight and bias of a norm over channels, with ones and zeros for absent ones."""
    pairs = (weight, 1), (bias, 0)
    return [splat(default, x.shape[1:2], x.dtype) if w is None else w for w, default in pairs]


@lowers("group_norm")
def group_norm(
    out: TensorType,
    x: Value,
    groups: int,
    weight: Value | None,
    bias: Value | None,
    eps: float,
    *_: Any,
) -> Value:
    text = f"group_norm %_, %_, %_ {{groups = {groups}, eps = {syntax.scalar(eps)}}}"
    return functional(text, [x, *channel_affine(x, weight, bias)], x.shape).to(out.dtype)


@lowers("native_dropout")
def dropout(out: TensorType, x: Value, rate: float, train: bool | None) -> tuple[Value, Value]:
    mask = refused(out._replace(dtype=torch.bool), "the mask of native_dropout is not supported")
    if train is False or rate == 0:
        return x, mask
    if rate == 1:
        return x * 0, mask
    return plain(f"dropout %_ {{id = %id, rate = {syntax.scalar(rate)}}}", [x], out), mask


def _as_4d(x: Value, batch: Sequence[int], *, spread: bool) -> Value:
    """Gives `x` one batch dimension for all of `batch`. Unless `spread`, that may have size 1."""
    x = reshape(x, (1,) * (len(batch) + 3 - x.rank) + x.shape)
    if spread or math.prod(x.shape[:-3]) > 1:
        x = broadcast(x, (*batch, *x.shape[-3:]))
    return reshape(x, (math.prod(x.shape[:-3]), *x.shape[-3:]))


def _unexpanded(x: Value) -> Value:
    """`x`, with size 1 in the dimensions along which it was broadcast."""
    if not (found := re.match(r"ap\.broadcast %_ dims \[(.*?)\]", x.text)):
        return x
    dims = [int(dim) for dim in re.findall(r"\d+", found[1])]
    if dims != sorted(dims):
        return x
    sizes = dict(zip(dims, x.operands[0].shape, strict=True))
    return reshape(x.operands[0], [sizes.get(dim, 1) for dim in range(x.rank)])


def _mask_and_bias(x: Value | None) -> tuple[Value | None, Value | None]:
    """Takes `where(mask, bias, -inf)` apart, since a mask is never stored, and a bias is."""
    if x is None or x.dtype == torch.bool:
        return x, None
    if x.text.startswith("ap.reshape ") and not x.checks:
        source = x.operands[0]
        if x.shape == (1,) * (x.rank - source.rank) + source.shape:
            return _mask_and_bias(source)
    if not x.text.startswith("ap.select ") or x.operands[2].splat != -math.inf:
        return None, x
    attended, bias = map(_unexpanded, x.operands[:2])
    if bias.splat == 0:
        return attended, None
    inner, rest = _mask_and_bias(bias)
    return attended if inner is None else attended & inner, rest


@lowers("scaled_dot_product_attention")
def attention(
    out: TensorType,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    rate: float,
    causal: bool,
    scale: float | None,
    *_: Any,
) -> Value:
    # Three dimensions are taken as a batch of single heads, which is what a split of it expects.
    single_head = len(out.shape) == 3 and query.shape[:-2] == key.shape[:-2] == value.shape[:-2]
    shape = (1,) * (4 - len(out.shape)) + out.shape
    if single_head:
        shape = (out.shape[0], 1, *out.shape[1:])

    def arranged(x: Value, *, spread: bool = True) -> Value:
        if single_head and x.rank == 3:
            x = reshape(x, (x.shape[0], 1, *x.shape[1:]))
        return _as_4d(x, shape[:-3], spread=spread)

    query, key, value = arranged(query), arranged(key), arranged(value)
    if key.shape[1] != value.shape[1]:
        raise Unsupported("with different numbers of key and value heads")
    query = broadcast(query, (query.shape[0], shape[-3], *query.shape[2:]))
    text, operands = "sdpa %_, %_, %_", [query, key, value]
    attended, bias = _mask_and_bias(mask)
    if attended is not None:
        text += " mask(%_)"
        operands.append(arranged(attended, spread=False))
    if bias is not None:
        text += " bias(%_)"
        operands.append(arranged(bias.to(query.dtype), spread=False))
    attributes = ["causal"] if causal else []
    if scale is not None:
        attributes.append(f"scale = {syntax.scalar(scale)}")
    if 0 < rate < 1:
        attributes.append(f"id = %id, rate = {syntax.scalar(rate)}")
    if attributes:
        text += f" {{{', '.join(attributes)}}}"
    result = reshape(functional(text, operands, (*query.shape[:3], shape[-1])), out.shape)
    return result * 0 if rate == 1 else result
