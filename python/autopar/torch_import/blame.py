"""Finds the user's line that changes an object which other threads may be changing too."""

import collections
import sys
import traceback
from collections.abc import Callable, Mapping
from types import CodeType, FrameType
from typing import Any, Literal, NamedTuple

from .source import Location, is_library, is_users, locate

# How many runs in a row must show a change at one moment before it counts as the model's. Fewer
# are enough if they show no sign that another thread changes anything.
_RUNS = 20
_QUIET_RUNS = 4

Run = Callable[[], object]
Readers = Mapping[str, Callable[[], object]]
_Role = Literal["watched", "standard", "other"]


class _Function(NamedTuple):
    file: str
    name: str


class _Moment(NamedTuple):
    """One execution of a user's line."""

    function: _Function
    line: int
    number: int


# This maps a reader's name and the moment at which its value changed to the place in the model.
_Changes = dict[tuple[str, _Moment], Location]


def blame(
    next_run: Callable[[], Run], readers: Readers, paths: dict[int, str]
) -> tuple[str, Location] | None:
    """The name of a reader whose value each run changes, and the first line that does so.

    The model's own change comes at the same moment of every run, so it is never missed. Another
    thread's changes come by chance, and each further run rules out more of them.
    """
    is_alone = len(sys._current_frames()) == 1
    suspects, is_quiet = _changes(next_run(), readers, paths, among=set())
    for runs in range(1, _RUNS):
        if is_alone or not suspects or (is_quiet and runs == _QUIET_RUNS):
            break
        moments = {moment for _, moment in suspects}
        repeated, is_explained = _changes(next_run(), readers, paths, moments)
        is_quiet &= is_explained and repeated.keys() == suspects.keys()
        suspects = {key: location for key, location in suspects.items() if key in repeated}
    return next(((name, location) for (name, _), location in suspects.items()), None)


def _changes(
    run: Run, readers: Readers, paths: dict[int, str], among: set[_Moment]
) -> tuple[_Changes, bool]:
    """Returns the changes at the moments `among` (all if empty), and whether there was no other. A
    change while PyTorch runs is another thread's, and is ignored."""
    found: _Changes = {}
    role = _Roles({moment.function for moment in among}).of
    executions: collections.Counter[tuple[_Function, int]] = collections.Counter()
    running: tuple[FrameType, _Moment] | None = None
    values = {name: read() for name, read in readers.items()}
    unexplained: set[str] = set()

    def changed() -> list[str]:
        """Returns the readers whose values have changed since the last call."""
        before = dict(values)
        values.update((name, read()) for name, read in readers.items())
        return [name for name in values if values[name] != before[name]]

    def step(frame: FrameType, event: str, _: Any) -> Any:
        nonlocal running
        if (own := role(frame)) == "standard":
            return None
        # What the standard library does counts for the line that called it.
        caller, callers = frame.f_back, None
        while caller and (callers := role(caller)) == "standard":
            caller = caller.f_back
        if own != "watched" and callers != "watched":
            return None
        frame.f_trace_lines = own == "watched"
        if running:
            (owner, moment), running = running, None
            for name in changed():
                stack = [(owner, moment.line), *traceback.walk_stack(owner.f_back)]
                found[name, moment] = locate(stack, paths)
        inner = caller if event == "return" else frame
        if inner and role(inner) == "watched":
            line = _function(inner), inner.f_lineno
            # Returns do not count, since the garbage collector adds calls to any line.
            executions[line] += event in ("call", "line")
            moment = _Moment(*line, executions[line])
            if not among or moment in among:
                unexplained.update(changed())
                running = inner, moment
        return step

    outer = sys.gettrace()
    sys.settrace(step)
    try:
        run()
    finally:
        sys.settrace(outer)
    return found, not (unexplained or changed())


class _Roles:
    """Tells whose code a frame runs. Every call in a run asks, so the answers are cached."""

    def __init__(self, watched: set[_Function]) -> None:
        """If `watched` is empty, all of the user's functions are."""
        self._watched = watched
        # The key is the id, since a code object is slow to hash. Holding the object reserves it.
        self._known: dict[int, tuple[_Role, CodeType]] = {}

    def of(self, frame: FrameType) -> _Role:
        code = frame.f_code
        if not (known := self._known.get(id(code))):
            known = self._known[id(code)] = self._find(frame), code
        return known[0]

    def _find(self, frame: FrameType) -> _Role:
        file = frame.f_code.co_filename
        if file == "<string>":
            # Generated code, such as a dataclass's methods, belongs to the module that it runs in.
            file = str(frame.f_globals.get("__file__", file))
        if not is_users(file):
            return "other" if is_library(file) else "standard"
        return "watched" if not self._watched or _function(frame) in self._watched else "other"


def _function(frame: FrameType) -> _Function:
    return _Function(frame.f_code.co_filename, frame.f_code.co_qualname)
