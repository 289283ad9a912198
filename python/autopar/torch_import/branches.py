"""Turns `if tensor: raise ...` into a check that the program makes when it runs.

Tracing has no value for the condition, so it tries each answer in a run of its own. If one makes
the model raise, the program follows the other and fails the step whenever the condition says
otherwise. It is thus never wrong in silence, whatever the trial saw.
"""

import dis
import re
import traceback
from collections import Counter
from collections.abc import Callable, Hashable
from typing import NamedTuple, TypeVar

from .failures import CONTROL_FLOW, DATA_DEPENDENT, Refusal
from .source import Location

Result = TypeVar("Result")

_MOST_TURNS = 4


class Guard(NamedTuple):
    answer: bool
    # What the model raises at the other answer.
    message: str


class _Undecided(BaseException):
    def __init__(self, site: Hashable, refusal: Refusal) -> None:
        self.site, self.refusal = site, refusal


class Branches:
    def __init__(self) -> None:
        self._guards: dict[Hashable, Guard] = {}
        self._trial: tuple[Hashable, bool] | None = None
        self._is_tried = False
        self._visits: Counter[Hashable] = Counter()

    def start_run(self) -> None:
        self._visits.clear()

    def decide(self, stack: Hashable, place: Location, reason: str) -> Guard:
        """Chooses an answer. A model's layers share their trials, but the first iterations of a
        loop have their own, since each may raise another message. `reason` is the refusal if
        neither answer raises."""
        self._visits[stack, place] += 1
        site = stack, min(self._visits[stack, place], _MOST_TURNS)
        if self._trial and self._trial[0] == site:
            self._is_tried = True
            return Guard(self._trial[1], "")
        if site not in self._guards:
            raise _Undecided(site, Refusal(reason, place))
        return self._guards[site]

    def end_of_run(self) -> None:
        """A trial that has got this far has not made the model raise."""
        if self._trial and self._is_tried:
            raise _Undecided(None, Refusal(CONTROL_FLOW))

    def explore(self, trace: Callable[[], Result]) -> Result:
        """Calls `trace`, which must start afresh each time, until it meets no new condition."""
        while True:
            try:
                return trace()
            except _Undecided as undecided:
                site, refusal = undecided.site, undecided.refusal
            for answer in (True, False):
                if message := self._try(trace, site, answer):
                    self._guards[site] = Guard(not answer, message)
                    break
            else:
                raise refusal

    def _try(self, trace: Callable[[], object], site: Hashable, answer: bool) -> str | None:
        self._trial, self._is_tried = (site, answer), False
        try:
            trace()
        except (_Undecided, Refusal, *DATA_DEPENDENT):
            pass
        except Exception as failure:
            if self._is_tried and _is_deliberate(failure):
                return describe(type(failure), str(failure))
        finally:
            self._trial = None
        return None


def describe(kind: type, text: str) -> str:
    """The first line of an exception's text, without the tensors that tracing printed in it."""
    line = re.sub(r"FakeTensor\(.*\)", "...", text.strip().partition("\n")[0])
    line = line.replace("FakeTensor", "Tensor")
    return f"{kind.__name__}: {line}" if line else kind.__name__


def _is_deliberate(failure: Exception) -> bool:
    """Whether the failure comes from a `raise` or `assert`, and not from an untraceable op."""
    frames = [frame for frame, _ in traceback.walk_tb(failure.__traceback__)]
    if any(frame.f_globals.get("__name__") == "torch._subclasses.fake_tensor" for frame in frames):
        return False
    last = failure.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    return bool(last and dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS")
