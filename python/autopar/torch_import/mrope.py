"""The positions that vision-language models of `transformers` give to text and image tokens.

`get_rope_index` loops in Python over the runs of each kind of token. Each run's positions are its
start plus offsets that depend on its grid alone. So the model's own method runs once, on a made-up
row, to give a table of those. The program looks each token up in it, wherever the token stands.
"""

import contextlib
import functools
import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .dispatch import eagerly
from .failures import CONTROL_FLOW, Refusal
from .mixtures import is_stock
from .model_recorder import ModelRecorder
from .patching import patched

Function = Callable[..., Any]
# Gives the positions of the rows with these types of tokens and this attention mask.
Method = Callable[[Tensor, Tensor | None], Sequence[Tensor]]

_TYPES, _MASK = "mm_token_type_ids", "attention_mask"
# By the type of token, the argument with its grids. Text has the type 0.
_GRIDS = {1: "image_grid_thw", 2: "video_grid_thw"}


class _Table(NamedTuple):
    """Has an element for each token of one type, in the order of the batch."""

    # For each axis, the position relative to the start of the token's run.
    offsets: Tensor
    # How far the next run starts from this one, at a run's last token. Elsewhere it is 0.
    advances: Tensor
    is_last: Tensor


def _row(kind: int, lengths: Sequence[int]) -> list[int]:
    """The types of runs of these lengths, with a text token before and after each."""
    return [0, *itertools.chain.from_iterable([kind] * length + [0] for length in lengths)]


def _measure(method: Method, kind: int, grids: Tensor, merged: int) -> tuple[list[int], _Table]:
    """A video is one run in some models, and a run for each frame in others."""
    frames = [[h * w // merged] * t for t, h, w in grids.tolist()]
    for lengths in (list(map(sum, frames)), list(itertools.chain(*frames))):
        types = torch.tensor(row := _row(kind, lengths))
        with contextlib.suppress(RuntimeError, StopIteration):
            positions, is_text = method(types[None], None)[0][:, 0], types == 0
            text, run = positions[0, is_text], is_text.cumsum(0)[~is_text] - 1
            is_last = is_text.roll(-1)[~is_text]
            offsets = positions[:, ~is_text] - text[run] - 1
            return row, _Table(offsets, (text.diff()[run] - 1) * is_last, is_last)
    raise Refusal(CONTROL_FLOW)


def _positions(
    types: Tensor, mask: Tensor | None, tables: dict[int, _Table]
) -> tuple[Tensor, Tensor]:
    """Returns what `get_rope_index` does."""
    is_present = torch.ones_like(types, dtype=torch.bool) if mask is None else mask.bool()
    is_valid = ~is_present | (types == 0)
    advances, offsets = (is_present & is_valid).long(), torch.zeros_like(types).long()[None]
    # A scan along the rows would keep the compiler from splitting the images as it splits them.
    rows = torch.arange(len(types), device=types.device)
    is_earlier = rows < rows[:, None]
    for kind, table in tables.items():
        is_own = is_present & (types == kind)
        number = (is_own.sum(1) * is_earlier).sum(1, keepdim=True) + is_own.cumsum(1) - 1
        index = number.clamp(0, len(table.is_last) - 1)
        is_last = ~torch.nn.functional.pad(is_own, (-1, 1))
        is_valid |= is_own & (number == index) & (table.is_last[index] == is_last)
        advances = advances + table.advances[index] * is_own
        offsets = offsets + table.offsets[:, index] * is_own
    torch._assert_async(
        is_valid.all(),
        f"a run of image or video tokens in '{_TYPES}' does not have the length of its grid",
    )
    positions = (advances.cumsum(1) - advances + offsets) * is_present
    return positions, (positions.amax((0, 2)) + 1 - is_present.sum(1))[:, None]


def _tables(method: Method, grids: dict[int, Tensor], merged: int) -> dict[int, _Table]:
    """Refuses a method that places the runs of two padded rows otherwise than the tables do."""
    measured = {kind: _measure(method, kind, grid, merged) for kind, grid in grids.items()}
    tables = {kind: table for kind, (_, table) in measured.items()}
    row = [kind for own, _ in measured.values() for kind in own]
    cut = row.index(0, 1)
    mask = torch.zeros(2, len(row) + 3, dtype=torch.int64)
    mask[0, 1 : cut + 2] = mask[1, cut - len(row) - 2 :] = 1
    types = mask.masked_scatter(mask.bool(), torch.tensor([0, *row[:cut], 0, 0, *row[cut:]]))
    if not all(map(torch.equal, _positions(types, mask, tables), method(types, mask))):
        raise Refusal(CONTROL_FLOW)
    return tables


def _rope_index(recorder: ModelRecorder, original: Function, *args: Any, **kwargs: Any) -> Any:
    bound = inspect.signature(original).bind(*args, **kwargs)
    named = bound.arguments
    model, types, mask = named["self"], named[_TYPES], named.get(_MASK)
    grids = [name for name in _GRIDS.values() if named.get(name) is not None]
    if not grids or types is None or (mask is not None and mask.shape != types.shape):
        return original(*args, **kwargs)
    dtype = named["input_ids"].dtype
    settings = {
        name: x
        for name, x in named.items()
        if isinstance(x, Tensor) and name not in ("input_ids", _TYPES, _MASK)
    }
    for tensor in settings.values():
        recorder.note_read(tensor, may_be_real=True)
    if not all(map(recorder.is_known, settings.values())):
        raise Refusal(CONTROL_FLOW)
    named |= {name: recorder.compute(torch.clone, [x], {}) for name, x in settings.items()}

    def method(types: Tensor, mask: Tensor | None) -> Any:
        named.update({"input_ids": torch.zeros_like(types), _TYPES: types, _MASK: mask})
        return original(*bound.args, **bound.kwargs)

    with eagerly():
        known = {kind: named[name] for kind, name in _GRIDS.items() if name in grids}
        tables = _tables(method, known, model.config.vision_config.spatial_merge_size**2)
    with torch._C.DisableTorchFunction():
        tables = {kind: _Table(*map(recorder.literal, table)) for kind, table in tables.items()}
    positions, deltas = _positions(types, mask, tables)
    return positions.to(dtype), deltas


@contextlib.contextmanager
def with_positions_by_table(kinds: Iterable[type], recorder: ModelRecorder) -> Iterator[None]:
    """Only the library's own method is replaced, and one of the user's is traced as it is."""
    with contextlib.ExitStack() as undo:
        for kind in kinds:
            if not is_stock(method := vars(kind).get("get_rope_index", id), "models"):
                continue
            if inspect.signature(method).parameters.keys() >= {"input_ids", _TYPES, _MASK}:
                replacement = functools.partial(_rope_index, recorder)
                undo.enter_context(patched(kind, "get_rope_index", replacement))
        yield
