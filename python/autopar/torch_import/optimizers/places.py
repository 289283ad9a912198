"""The tensors that an update reads and writes, and the program's names for them."""

from typing import NamedTuple

import torch

from ..syntax import TensorType
from .scalars import Formula
from .tree import Of, Path, owner_of

# The compiler's own state has these keys.
_RESERVED = {"master", "before_merge", "gradient_sum", "velocity", "held", "rounded"}
STARTED = "has_started"


class Weight(NamedTuple):
    name: str
    part: str = "weight"


class Cell(NamedTuple):
    """A tensor or a changing number in the optimizer."""

    path: Path
    # As the step sees it, and the element type in which the program keeps it.
    type: TensorType
    stored: torch.dtype
    is_number: bool = False

    @property
    def owner(self) -> str | None:
        return owner_of(self.path)

    def key(self, optimizer: int) -> str:
        """Its name within its owner's state, or its full name if it has no owner."""
        steps = [str(step) for step in self.path if not isinstance(step, Of)]
        if self.owner is None:
            return ".".join(["optimizer", str(optimizer), *steps])
        key = ".".join(steps[steps[0] == "state" :]) or "state"
        return f"state.{key}" if key in _RESERVED else key

    def name(self, optimizer: int) -> str:
        return ".".join(filter(None, [self.owner, self.key(optimizer)]))


def started(owner: str | None) -> Cell:
    """Whether a parameter, or the optimizer, has had its first step."""
    path = ("state", Of(owner), STARTED) if owner else (STARTED,)
    return Cell(path, TensorType((), torch.bool), torch.bool)


Place = Weight | Cell | Formula


def renamed(path: Path, old: str, new: str) -> Path:
    return tuple(Of(new) if step == Of(old) else step for step in path)
