"""Turns a failure of tracing into an error that gives its cause and its place in the model."""

import traceback

from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from ..errors import Error
from .source import Location, locate

DATA_DEPENDENT = (
    GuardOnDataDependentSymNode,
    DataDependentOutputException,
    DynamicOutputShapeException,
)
CONTROL_FLOW = (
    "the model's control flow or shapes depend on the values in a tensor, but a compiled program "
    "is the same for every batch: use torch.where or a mask, or autopar.experts for a loop over "
    "experts"
)
# The end of the message of a check on what an import has assumed from its example batch.
IMPORT_AGAIN = "import the model again with it"


class Refusal(BaseException):
    """Ends a trace. No `except Exception` in the model can catch it and take another path."""

    def __init__(self, reason: str, place: Location | None = None) -> None:
        """The place is by default the model's line from which it is raised."""
        super().__init__(reason)
        self.place = place


def explain(failure: BaseException, paths: dict[int, str]) -> Error:
    place = locate(list(traceback.walk_tb(failure.__traceback__))[::-1], paths)
    own = failure.place if isinstance(failure, Refusal) else None
    return explain_at(own or place, failure, "the model on this batch", CONTROL_FLOW)


def explain_at(place: Location, failure: BaseException, subject: str, by_data: str) -> Error:
    """`by_data` is the reason if the subject's shapes or control flow depend on the data."""
    if isinstance(failure, Refusal):
        return Error(f"{place}: {failure}")
    if isinstance(failure, DATA_DEPENDENT):
        return Error(f"{place}: {by_data}")
    summary = str(failure).strip().split("\n\n")[0]
    return Error(f"{place}: cannot trace {subject}: {type(failure).__name__}: {summary}")
