"""Checks once that the loss ignores the padding, on executables that exist anyway."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from .. import batches
from ..engine import Engine
from ..errors import Error
from ..local_batches import Shapes, joined
from ..torch_import.failures import IMPORT_AGAIN
from .executables import Choice
from .padding import Padder
from .session import Session

Batch = dict[str, torch.Tensor]

# Rounding may change a loss by this much of it.
_TOLERANCE, _TOLERANCE_IN_16_BITS = 1e-3, 3e-2


class _Sample(NamedTuple):
    """A batch that needed no padding."""

    batch: Batch
    parts: Sequence[Shapes]
    choice: Choice
    engine: Engine


class PaddingCheck:
    def __init__(
        self, session: Session, padder: Padder, evaluate: Callable[[Choice, Batch], dict[str, Any]]
    ) -> None:
        self._session, self._padder, self._evaluate = session, padder, evaluate
        self._sample: _Sample | None = None
        self._is_done = not padder.values

    def note(
        self,
        choice: Choice,
        batch: Batch,
        parts: Sequence[Shapes],
        padded: Sequence[Shapes],
        position: int,
    ) -> None:
        """Is told of each call. `batch` is the part at `position`, with its padding."""
        if self._is_done or "loss" not in choice.trimmer.outputs:
            return
        sample, engine = self._sample, self._session.any_engine()
        if not sample or sample.engine is not engine:
            kept = {name: x.clone() for name, x in batch.items()} if parts == padded else None
            self._sample = _Sample(kept, parts, choice, engine) if kept else None
        elif sample.parts != padded and all(map(self._fits, sample.parts, padded)):
            try:
                self._compare(sample, choice, padded, position)
            except Error as error:
                # That executable assumes something of a batch that does not hold for the sample.
                if not str(error).endswith(IMPORT_AGAIN):
                    raise
            self._sample, self._is_done = None, True

    def _fits(self, small: Shapes, large: Shapes) -> bool:
        return small.keys() == large.keys() and all(
            small[name] == shape
            or (name in self._padder.values and all(map(int.__le__, small[name], shape)))
            for name, shape in large.items()
        )

    def _compare(
        self, sample: _Sample, choice: Choice, padded: Sequence[Shapes], position: int
    ) -> None:
        wanted = self._evaluate(sample.choice, sample.batch)["loss"]
        got = self._evaluate(choice, self._padder.pad(sample.batch, padded[position]))["loss"]
        dtypes = (info.dtype for info in sample.engine.state.values())
        is_narrow = "amp" in sample.engine.strategy or any(x.endswith("float16") for x in dtypes)
        tolerance = _TOLERANCE_IN_16_BITS if is_narrow else _TOLERANCE
        if math.isfinite(wanted) and not math.isclose(got, wanted, rel_tol=tolerance, abs_tol=1e-6):
            raise Error(
                f"pad changes the result: a batch of {batches.describe(joined(sample.parts))} has "
                f"the loss {wanted:.6g}, but {got:.6g} when it is padded to "
                f"{batches.describe(joined(padded))}. Choose values that the model ignores, such "
                "as 0 in attention_mask and -100 in labels"
            )
