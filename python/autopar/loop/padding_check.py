"""Checks that the loss ignores the padding: once for lengths, and once for rows."""

import math
from collections.abc import Callable, Sequence

from .. import batches
from ..engine import Engine
from ..errors import Error
from ..local_batches import Shapes, joined, row_inputs, with_rows
from ..row_split import RowSplit

# Rounding may change a loss by this much of it.
_TOLERANCE, _TOLERANCE_IN_16_BITS = 5e-5, 3e-2
# A strategy may refuse the shapes of the comparison, and a loss may be NaN.
_MOST_TRIES = 3


class PaddingCheck:
    def __init__(self, *, is_needed: bool) -> None:
        self._tries = dict.fromkeys(
            [_with_tight_lengths, _with_other_rows], _MOST_TRIES * is_needed
        )

    def run(
        self,
        parts: Sequence[Shapes],
        padded: Sequence[Shapes],
        split: RowSplit,
        find_loss: Callable[[Sequence[Shapes]], float],
        engine: Engine,
    ) -> None:
        """`find_loss` evaluates the batch, whose parts are padded to the given shapes."""
        for choose, tries in self._tries.items():
            if not tries or parts == padded or (other := choose(parts, padded, split)) == padded:
                continue
            got = find_loss(padded)
            try:
                wanted = find_loss(other)
            except Error:
                wanted = math.nan
            if not math.isfinite(wanted):
                self._tries[choose] -= 1
                continue
            if not math.isclose(got, wanted, rel_tol=_find_tolerance(engine), abs_tol=1e-6):
                raise Error(
                    f"pad changes the result: as {batches.describe(joined(other))} a batch has "
                    f"the loss {wanted:.6g}, but {got:.6g} when it is padded to "
                    f"{batches.describe(joined(padded))}. Choose values that the model ignores, "
                    "such as 0 in attention_mask and -100 in labels; rows are padded only if pad "
                    "names every input"
                )
            self._tries[choose] = 0


def _find_tolerance(engine: Engine) -> float:
    dtypes = (info.dtype for info in engine.state.values())
    is_narrow = "amp" in engine.strategy or any(x.endswith("float16") for x in dtypes)
    return _TOLERANCE_IN_16_BITS if is_narrow else _TOLERANCE


def _with_tight_lengths(
    parts: Sequence[Shapes], padded: Sequence[Shapes], _: RowSplit
) -> list[Shapes]:
    longest = {
        name: tuple(map(max, zip(*(x[name] for x in parts), strict=True))) for name in parts[0]
    }
    return [{name: shape[:1] + longest[name][1:] for name, shape in x.items()} for x in padded]


def _with_other_rows(
    parts: Sequence[Shapes], padded: Sequence[Shapes], split: RowSplit
) -> list[Shapes]:
    """The fewest rows that hold every part. If the padding has just those, one more."""
    names = row_inputs(parts)
    if all(x[name][0] == y[name][0] for x, y in zip(parts, padded, strict=True) for name in names):
        return list(padded)
    size = split.measure([x[names[0]][0] for x in parts])
    size += split.deal(size) == [x[names[0]][0] for x in padded]
    return [with_rows(x, names, rows) for x, rows in zip(padded, split.deal(size), strict=True)]
