"""Replaces the Python values that each run changes, to detect when the model reads them.

Two runs may be alike although the hundredth is not, so comparing runs is not enough.
"""

import ast
import linecache
import sys
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any, NoReturn

from .failures import Refusal
from .numbers import Number
from .snapshot import Change

_LOGGING = {"print", "log", "debug", "info", "warn", "warning", "error", "add_scalar"}


def carried_value(name: str) -> str:
    return (
        f"the model carries a Python value from step to step in '{name}', but a compiled program "
        "is the same in every step: keep it in a tensor with register_buffer, or pass it in the "
        "batch"
    )


class Counter(Number):
    """A number that the model may increment, print, and test to decide whether to print."""

    def __init__(self, name: str) -> None:
        self._name = name

    def compute(self, function: Callable[..., Any], *operands: Any) -> "Counter":
        return self

    def decide(self) -> bool:
        if not _only_logs(sys._getframe(2)):
            raise self.refusal()
        return False

    def refusal(self) -> Refusal:
        return Refusal(carried_value(self._name))


def _only_logs(frame: FrameType) -> bool:
    """Whether the frame is at the condition of an `if` that holds nothing but calls of a logger."""
    try:
        tree = ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))
    except SyntaxError:
        return False

    def logs(statement: ast.stmt) -> bool:
        call = statement.value if isinstance(statement, ast.Expr) else None
        function = call.func if isinstance(call, ast.Call) else None
        return getattr(function, "id", getattr(function, "attr", None)) in _LOGGING

    return any(
        isinstance(node, ast.If)
        and node.test.lineno <= frame.f_lineno <= (node.test.end_lineno or 0)
        and not node.orelse
        and all(map(logs, node.body))
        for node in ast.walk(tree)
    )


class History(list[Any]):
    """A list that grows. The model may add to it, and read what it has added in this run."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _refuse(self, *_: Any) -> NoReturn:
        raise Refusal(carried_value(self._name))

    add = list.append
    __len__ = __iter__ = __reversed__ = __contains__ = _refuse

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, int) or not -super().__len__() <= index < 0:
            self._refuse()
        return super().__getitem__(index)


def probe(changes: Iterable[Change], holders: Callable[[Any], list[Any]]) -> list[str]:
    """Puts stand-ins in the place of what has changed, and returns their names.

    `holders` gives each dictionary that holds an object, with the key.
    """
    names = []
    for name, store, key, old, new in changes:
        if key is not None:
            slots = [(store, key)] if _is_counted(old, new) else []
        elif len(new) > len(old):
            for holder, own in holders(store):
                holder[own] = History(name)
                names.append(name)
            continue
        else:
            pairs = zip(old, new, strict=False) if isinstance(store, list) else ()
            slots = [(store, at) for at, pair in enumerate(pairs) if _is_counted(*pair)]
        for holder, own in slots:
            holder[own] = Counter(name)
            names.append(name)
    return names


def _is_counted(old: Any, new: Any) -> bool:
    return {type(old), type(new)} <= {int, float} and bool(old != new)
