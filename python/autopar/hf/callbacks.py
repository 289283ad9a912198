"""Finds the events at which a callback may look at the model or the optimizer."""

from collections.abc import Iterable

from transformers import TrainerCallback

from ..errors import Error

_EVENTS = [name for name in vars(TrainerCallback) if name.startswith("on_")]
_BEFORE_UPDATE = "on_pre_optimizer_step"


def _handles(callback: object, event: str) -> bool:
    """Whether the callback has code for the event that is not from transformers."""
    method = getattr(callback, event, None)
    package = (getattr(method, "__module__", None) or "").partition(".")[0]
    return method is not None and package != "transformers"


def events_that_read(callbacks: Iterable[object]) -> set[str]:
    """A sync needs all processes, so each of the user's handlers counts as a read of the model,
    unless its callback has `reads_model = False`."""
    events: set[str] = set()
    for callback in callbacks:
        if not getattr(callback, "reads_model", True):
            continue
        if _handles(callback, _BEFORE_UPDATE):
            raise Error(
                f"{type(callback).__name__}.{_BEFORE_UPDATE} would find no gradients and the "
                "weights already updated, since the compiled step does both: use "
                "on_optimizer_step, or set reads_model = False on the callback if it needs neither"
            )
        events.update(event for event in _EVENTS if _handles(callback, event))
    return events
