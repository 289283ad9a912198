"""Traces `flex_attention` as ordinary attention, with its two functions applied to all scores.

PyTorch's own function still checks the arguments and shapes the results. Only the op at its core is
replaced, which also gives it a backward pass on CPUs.
"""

import contextlib
import functools
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex
from torch.nn import functional
from torch.nn.attention import flex_attention as flex

from .additive import only_adds
from .block_masks import Blocks
from .model_recorder import ModelRecorder
from .patching import patched
from .tape import Origin

aten = torch.ops.aten
Function = Callable[..., Any]


def _index(
    original: Function, mode: Any, func: Any, types: Any, args: Any = (), kw: Any = None
) -> Any:
    """Under vmap, `x[i]` would read `i` into Python. PyTorch's remedy has a custom gradient."""
    if func is Tensor.__getitem__:
        x, indices = args[0], args[1] if isinstance(args[1], tuple) else (args[1],)
        if indices and all(isinstance(i, Tensor) or type(i) is int for i in indices):
            for dim, index in reversed(list(enumerate(indices))):
                x = x if isinstance(index, Tensor) else x.select(dim, index)
            tensors = [index for index in indices if isinstance(index, Tensor)]
            return aten.index(x, tensors) if tensors else x
    return func(*args, **(kw or {}))


def _mapped(
    function: Function, scores: Sequence[Tensor], shape: Sequence[int], like: Tensor
) -> Any:
    """Applies a function of the scores, if any, and of their batch, head, query and key."""
    for dim in reversed(range(len(shape))):
        own = (0 if other == dim else None for other in range(len(shape)))
        function = torch.vmap(function, (*[0] * len(scores), *own))
    with TransformGetItemToIndex():
        return function(*scores, *(torch.arange(size, device=like.device) for size in shape))


def _table(function: Function, shape: Sequence[int], like: Tensor) -> Tensor:
    """The function's values, with a size of 1 for each index that it ignores."""
    strides = _mapped(function, [], shape, like).stride()
    sizes = [size if stride else 1 for size, stride in zip(shape, strides, strict=True)]
    table: Tensor = _mapped(function, [], sizes, like)
    return table


def _bias(
    recorder: ModelRecorder, score_mod: Function, scores: Tensor, changed: Tensor
) -> tuple[bool, Tensor | None]:
    """Whether `score_mod`, which made `changed` of `scores`, only adds a bias, and that bias."""
    with torch._C.DisableTorchFunction():
        result, source = (
            recorder.memory.read(recorder.stand_in(x), Origin()) for x in (changed, scores)
        )
    if result is source or not only_adds(result, source):
        return result is source, None
    return True, _table(functools.partial(score_mod, scores.new_zeros(())), scores.shape, scores)


def _attend(
    recorder: ModelRecorder | None,
    blocks: Blocks,
    _: Function,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Function,
    block_mask: tuple[Any, ...],
    scale: float,
    options: Any,
) -> tuple[Tensor, Tensor, Tensor]:
    """The output, and the log-sum-exp and maximum of each row of scores, both to base 2.

    The program keeps the scores only if the output needs them, or the model uses the other two.
    """
    shape = (*query.shape[:3], key.shape[2])
    key, value = (x.to(query.dtype).expand(len(query), -1, -1, -1) for x in (key, value))
    mask = None
    if block_mask[-1] is not flex.noop_mask:
        mask = _table(block_mask[-1], shape, query)
    mask = blocks.restrict(mask, block_mask, shape)

    def repeated(x: Tensor) -> Tensor:
        return x[:, :, None].expand(-1, -1, shape[1] // x.shape[1], -1, -1).flatten(1, 2)

    wide = torch.promote_types(query.dtype, torch.float32)
    scores = (query.to(wide) @ repeated(key).to(wide).mT).to(wide) * scale
    changed = _mapped(score_mod, [scores], shape, query)
    masked = changed.to(wide) if mask is None else changed.to(wide).masked_fill(~mask, -math.inf)
    is_empty = (masked == -math.inf).all(-1, keepdim=True)
    finite = masked.masked_fill(is_empty, 0)
    is_plain, bias = _bias(recorder, score_mod, scores, changed) if recorder else (False, None)
    if is_plain:
        # A bias keeps the precision of the scores.
        q, k, v = (x if bias is None else x.to(wide) for x in (query, key, value))
        if bias is not None:
            mask = bias if mask is None else torch.where(mask, bias, -math.inf)
        output = functional.scaled_dot_product_attention(
            q, k, v, mask, scale=scale, enable_gqa=key.shape[1] != shape[1]
        ).to(query.dtype)
    else:
        output = finite.softmax(-1).masked_fill(is_empty, 0).to(query.dtype) @ repeated(value)
    totals = finite.logsumexp(-1).masked_fill(is_empty[..., 0], -math.inf)
    return output, totals / math.log(2), masked.detach().amax(-1) / math.log(2)


def _warn(original: Function, warning_id: str, *args: Any, **kwargs: Any) -> None:
    if warning_id != "flex_attention_performance":
        original(warning_id, *args, **kwargs)


def _is_unpadded(recorder: ModelRecorder, original: Function, mask: Tensor) -> Any:
    """`transformers` asks this only to leave a padding mask out of its `mask_mod`."""
    return recorder.is_known(mask) and original(mask)


@contextlib.contextmanager
def with_plain_attention(recorder: ModelRecorder | None) -> Iterator[None]:
    """Without a recorder, the tensors are real. `torch.compile` must be turned off."""
    blocks = Blocks(recorder)
    masking = sys.modules.get("transformers.masking_utils")
    with (
        patched(masking, "fast_all", functools.partial(_is_unpadded, recorder))
        if recorder and hasattr(masking, "fast_all")
        else contextlib.nullcontext(),
        patched(flex, "flex_attention_hop", functools.partial(_attend, recorder, blocks)),
        patched(flex, "_create_sparse_block_from_block_mask", blocks.make),
        patched(flex, "_validate_device", lambda *_: None),
        patched(flex, "_warn_once", _warn),
        patched(TransformGetItemToIndex, "__torch_function__", _index),
    ):
        yield
