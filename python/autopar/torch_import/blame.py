"""Finds the user's line that changes an object which other threads may be changing too."""

import collections
import sys
import traceback
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any, NamedTuple

from .source import Location, is_library, is_users, locate

# How many runs in a row must show a change at one moment before it counts as the model's.
_RUNS = 10

Run = Callable[[], object]
Readers = Mapping[str, Callable[[], object]]


class _Function(NamedTuple):
    file: str
    name: str


class _Moment(NamedTuple):
    """One execution of a user's line."""

    function: _Function
    line: int
    number: int


# By a reader's name and the moment at which its value changed, the place in the model.
_Changes = dict[tuple[str, _Moment], Location]


def blame(
    next_run: Callable[[], Run], readers: Readers, paths: dict[int, str]
) -> tuple[str, Location] | None:
    """The name of a reader whose value each run changes, and the first line that does so.

    The model's own change comes at the same moment of every run, so it is never missed. Another
    thread's changes come by chance, and each further run rules out more of them.
    """
    is_alone = len(sys._current_frames()) == 1
    suspects = _changes(next_run(), readers, paths, among=set())
    for _ in range(_RUNS - 1):
        if is_alone or not suspects:
            break
        repeated = _changes(next_run(), readers, paths, {moment for _, moment in suspects})
        suspects = {key: location for key, location in suspects.items() if key in repeated}
    return next(((name, location) for (name, _), location in suspects.items()), None)


def _changes(run: Run, readers: Readers, paths: dict[int, str], among: set[_Moment]) -> _Changes:
    """Watches the moments `among`, or all if it is empty. A change while PyTorch runs is another
    thread's, and is passed over."""
    found: _Changes = {}
    functions = {moment.function for moment in among}
    executions: collections.Counter[tuple[_Function, int]] = collections.Counter()
    running: tuple[FrameType, _Moment, dict[str, object]] | None = None

    def is_watched(frame: FrameType) -> bool:
        return _function(frame) in functions if among else is_users(_file(frame))

    def step(frame: FrameType, event: str, _: Any) -> Any:
        nonlocal running
        if _is_standard(frame):
            return None
        # What the standard library does counts for the line that called it.
        caller = frame.f_back
        while caller and _is_standard(caller):
            caller = caller.f_back
        frame.f_trace_lines = is_watched(frame)
        if not (frame.f_trace_lines or (caller and is_watched(caller))):
            return None
        if running:
            (owner, moment, before), running = running, None
            for name in [name for name, read in readers.items() if read() != before[name]]:
                stack = [(owner, moment.line), *traceback.walk_stack(owner.f_back)]
                found[name, moment] = locate(stack, paths)
        inner = caller if event == "return" else frame
        if inner and is_watched(inner):
            line = _function(inner), inner.f_lineno
            # Returns do not count, since the garbage collector adds calls to any line.
            executions[line] += event in ("call", "line")
            moment = _Moment(*line, executions[line])
            if not among or moment in among:
                running = inner, moment, {name: read() for name, read in readers.items()}
        return step

    outer = sys.gettrace()
    sys.settrace(step)
    try:
        run()
    finally:
        sys.settrace(outer)
    return found


def _file(frame: FrameType) -> str:
    """Generated code, such as a dataclass's methods, belongs to the module that it runs in."""
    file = frame.f_code.co_filename
    return str(frame.f_globals.get("__file__", file)) if file == "<string>" else file


def _is_standard(frame: FrameType) -> bool:
    return not (is_users(file := _file(frame)) or is_library(file))


def _function(frame: FrameType) -> _Function:
    return _Function(frame.f_code.co_filename, frame.f_code.co_qualname)
