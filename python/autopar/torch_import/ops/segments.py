"""Undoes a loop over the slices of a tensor, where a `cat` joins its results.

Vision towers pack all images into one sequence, and attend within each in a loop. A mesh cannot
split such slices, but it can split the same attention with the images as its batch.
"""

import itertools
import re
from collections.abc import Sequence

from ..primitives import concat, narrow, reshape, transpose
from ..value import Value, derived, functional

# In the operands of attention.
_POSITIONS = 2
_SWAP = [0, 2, 1, 3]


def _source(parts: Sequence[Value], dim: int) -> Value | None:
    """The tensor whose consecutive slices the parts are."""
    starts = itertools.accumulate((part.shape[dim] for part in parts), initial=0)
    for part, start in zip(parts, starts, strict=False):
        if not part.text.startswith(f"ap.slice %_ dim {dim} start {start} "):
            return None
    source = parts[0].operands[0]
    is_full = source.shape[dim] == sum(part.shape[dim] for part in parts)
    return source if is_full and all(part.operands[0] is source for part in parts) else None


def _unshaped(x: Value) -> Value:
    while x.text.startswith("ap.reshape ") and not x.checks:
        x = _unmarked(x.operands[0])
    return x


def _unmarked(x: Value) -> Value:
    """`x` without the conversion that keeps it in f32 under `amp`. Each view repeats that."""
    return x.operands[0] if x.text.startswith("ap.convert ") and x.operands[0].type == x.type else x


def _attention(parts: Sequence[Value]) -> Value | None:
    """All parts at once, if they are self-attention on slices whose lengths repeat."""
    forms = {re.fullmatch(r"ap\.(sdpa %_, %_, %_(?: \{.*\})?) : .*", x.text) for x in parts}
    texts = {form and form[1] for form in forms}
    if len(texts) > 1 or not (text := texts.pop()) or parts[0].shape[0] != 1:
        return None
    if any("ap.keep_f32" in part.attributes for part in parts):
        return None
    lengths = [part.shape[_POSITIONS] for part in parts]
    if lengths != [part.operands[1].shape[_POSITIONS] for part in parts]:
        return None
    period = next(n for n in itertools.count(1) if lengths == lengths[:n] * (len(lengths) // n))
    columns = zip(*(map(_unmarked, part.operands) for part in parts), strict=True)
    sources = [x for column in columns if (x := _source(column, _POSITIONS)) is not None]
    if len(sources) < len(parts[0].operands) or period == len(parts):
        return None
    count, size = len(parts) // period, sum(lengths[:period])
    batches = [
        transpose(reshape(transpose(x, _SWAP), (count, size, *x.shape[1::2])), _SWAP)
        for x in sources
    ]
    results = []
    for part, start, length in zip(
        parts[:period], itertools.accumulate(lengths, initial=0), lengths, strict=False
    ):
        operands = [narrow(x, _POSITIONS, start, length) for x in batches]
        results.append(functional(text, operands, (count, *part.shape[1:])))
    joined = transpose(concat(results, _POSITIONS), _SWAP)
    return transpose(reshape(joined, (1, count * size, *joined.shape[2:])), _SWAP)


def rejoined(parts: Sequence[Value], dim: int) -> Value | None:
    """The parts' concatenation, if it needs no slices."""
    if len(parts) < 2 or any(part.checks or not part.operands for part in parts):
        return None
    if all(_unmarked(part) is not part for part in parts):
        joined = rejoined(list(map(_unmarked, parts)), dim)
        return None if joined is None else derived("convert %_", joined, joined.shape)
    if (source := _source(parts, dim)) is not None:
        return source
    if dim == 0 and (source := _source(list(map(_unshaped, parts)), 0)) is not None:
        return reshape(source, (sum(part.shape[0] for part in parts), *parts[0].shape[1:]))
    if dim == 1 and all(x.text.startswith(f"ap.transpose %_ dims {_SWAP} ") for x in parts):
        joined = _attention([part.operands[0] for part in parts])
        return None if joined is None else transpose(joined, _SWAP)
    return _attention(parts) if dim == _POSITIONS else None
