"""The tables of a `BlockMask`, which say for each block of scores whether it is computed at all.

PyTorch's kernels skip the blocks that are not listed, and apply no `mask_mod` in the full ones.
Tables that were made from the `mask_mod` add nothing to it, and stay out of the program.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import flex_attention as flex

from .model_recorder import ModelRecorder


def _listed(counts: Tensor, columns: Tensor, sizes: Sequence[int], shape: Sequence[int]) -> Tensor:
    """For each query and key, whether the table has their block."""
    rows, width = sizes
    is_used = torch.arange(columns.shape[-1], device=columns.device) < counts[..., None]
    wanted = torch.arange(-(-shape[3] // width), device=columns.device)
    blocks = ((columns[..., None] == wanted) & is_used[..., None]).any(-2)
    blocks = blocks.repeat_interleave(rows, -2).repeat_interleave(width, -1)
    return blocks[..., : shape[2], : shape[3]]


class Blocks:
    def __init__(self, recorder: ModelRecorder | None) -> None:
        self._recorder = recorder
        # By the id of the first table and the function: whether they agree, and that table.
        self._agreements: dict[tuple[int, Any], tuple[bool, Tensor]] = {}

    def make(self, original: Callable[..., flex.BlockMask], *args: Any, **kwargs: Any) -> Any:
        """Stands for the last step of `create_block_mask`."""
        made = original(*args, **kwargs)
        self._agreements[id(made.kv_num_blocks), made.mask_mod] = True, made.kv_num_blocks
        return made

    def restrict(
        self, mask: Tensor | None, block_mask: tuple[Any, ...], shape: Sequence[int]
    ) -> Tensor | None:
        """What is attended, given `mask` from the function. `block_mask` is from `as_tuple`."""
        counts, columns, full_counts, full_columns = block_mask[2:6]
        *sizes, function = block_mask[-3:]
        key = id(counts), function
        agrees, _ = self._agreements.get(key, (None, None))
        if agrees or min(sizes) >= flex._LARGE_SPARSE_BLOCK_SIZE:
            return mask
        attended = _listed(counts, columns, sizes, shape)
        attended = attended if mask is None else attended & mask
        if full_counts is not None:
            attended = attended | _listed(full_counts, full_columns, sizes, shape)
        if agrees is None and self._recorder:
            is_same = (attended if mask is None else attended == mask).all()
            agrees = self._recorder.is_known(is_same) and bool(is_same)
            self._agreements[key] = agrees, counts
        return mask if agrees else attended
