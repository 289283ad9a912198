"""Fixes an input that holds sizes, such as the grid of each image, to the example's values.

The model then gets a known tensor, which it may read into Python, and the program checks that
each batch has the same values. An input is fixed only if the model cannot be imported otherwise.
"""

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import torch

from ..errors import Error
from .dispatch import eagerly
from .failures import IMPORT_AGAIN
from .source import Location
from .tape import BATCH, Call, Marker, Origin, Ref, ancestry

if TYPE_CHECKING:
    from .model_recorder import ModelRecorder

Result = TypeVar("Result")

# An input with more numbers in a row holds tokens or a mask, which no two batches share.
_MOST_COLUMNS = 4
_MOST_SHOWN = 60


def _is_integer(dtype: torch.dtype) -> bool:
    return dtype.is_signed and not (dtype.is_floating_point or dtype.is_complex)


def _is_condition(call: Call) -> bool:
    return any(x.depends and x.geometry and x.geometry.dtype == torch.bool for x in call.results)


def _is_table(example: torch.Tensor) -> bool:
    return not example.is_meta and example.shape[1:].numel() <= _MOST_COLUMNS


class FixedInputs:
    def __init__(self) -> None:
        self.names: set[str] = set()
        # The inputs that could be fixed, and whose values Python has asked for, with the place.
        self._wanted: dict[str, Location] = {}

    def note_read(self, value: Ref, place: Location, *, may_be_real: bool) -> None:
        """Says that Python needs a value. A count of a mask's elements is data, and no size."""
        if value.depends != BATCH or not value.geometry:
            return
        if not (may_be_real or _is_integer(value.geometry.dtype)):
            return
        calls = list(ancestry([value], lambda _: False))
        inputs = {call.args[0]: call.args[1] for call in calls if call.op is Marker.INPUT}
        if not any(map(_is_condition, calls)) and all(
            _is_table(x) and (may_be_real or _is_integer(x.dtype)) for x in inputs.values()
        ):
            self._wanted = dict.fromkeys(inputs, place) | self._wanted

    def admit(
        self, name: str, example: torch.Tensor, given: torch.Tensor, recorder: "ModelRecorder"
    ) -> torch.Tensor:
        """What the model gets in the place of the input `given`."""
        if name not in self.names:
            return given
        with eagerly():
            values = example.detach().to("cpu", copy=True)
            shown = str(values.tolist())
        shown = shown if len(shown) <= _MOST_SHOWN else f"{shown[:_MOST_SHOWN]}..."
        message = (
            f"the model reads '{name}' into Python, so the program is fixed to the example "
            f"batch's {shown}, but this batch has other values: {IMPORT_AGAIN}"
        )
        with recorder.within(Origin(self._wanted[name], torch.eq)):
            recorder.check(given == recorder.literal(values), message)
        return recorder.literal(values)

    def explore(self, attempt: Callable[[], Result]) -> Result:
        """Calls `attempt` with as few inputs fixed as it needs."""
        while True:
            try:
                result = attempt()
                break
            except Error:
                if self._wanted.keys() <= self.names:
                    raise
                self.names = self.names.union(self._wanted)
        # The model may have read one only to print it.
        needed = self.names
        for name in sorted(needed):
            if len(needed) > 1:
                self.names = needed - {name}
                with contextlib.suppress(Error):
                    result, needed = attempt(), self.names
        self.names = needed
        return result
