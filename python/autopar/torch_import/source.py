"""Finds the place in the user's model that an op or a failure comes from."""

import functools
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import torch

_LIBRARIES = (Path(torch.__file__).parent, Path(__file__).parents[1])
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))


class Location(NamedTuple):
    """A module's path in the model and a source line. Either may be empty."""

    module: str = ""
    file: str = ""
    line: int = 0

    def __str__(self) -> str:
        source = f"{self.file}:{self.line}" if self.file else ""
        module = f"module '{self.module}'" if self.module else ""
        return ", in ".join(filter(None, (source, module))) or "the model"


@functools.cache
def _is_library(file: str) -> bool:
    return any(map(Path(file).is_relative_to, _LIBRARIES))


@functools.cache
def is_users(file: str) -> bool:
    path = Path(file)
    if file.startswith("<frozen") or _is_library(file):
        return False
    return not path.is_relative_to(_STANDARD_LIBRARY) or "site-packages" in path.parts


@functools.cache
def is_installed(file: str) -> bool:
    """Whether the file is a library's, rather than of the user's own project."""
    return not is_users(file) or "site-packages" in Path(file).parts


def defined_at(function: Any) -> Location:
    code = getattr(getattr(function, "func", function), "__code__", None)
    return Location("", code.co_filename, code.co_firstlineno) if code else Location()


def blame(
    run: Callable[[], object], state: Callable[[], object], paths: dict[int, str]
) -> Location:
    """The user's line in `run` that changes `state`. A change while PyTorch runs is another
    thread's, and is passed over."""
    found: list[Location] = []
    running: Location | None = None
    before = state()

    def step(frame: FrameType, event: str, _: Any) -> Any:
        nonlocal running, before
        caller, file = frame.f_back, frame.f_code.co_filename
        is_called = caller and is_users(caller.f_code.co_filename) and _is_library(file)
        if found or not (is_users(file) or is_called):
            return None
        if running and state() != before:
            found.append(running)
        frame.f_trace_lines = is_users(file)
        inner = caller if event == "return" else frame
        is_running = inner and is_users(inner.f_code.co_filename)
        running = locate(traceback.walk_stack(inner), paths) if is_running else None
        before = state()
        return step

    outer = sys.gettrace()
    sys.settrace(step)
    try:
        run()
    finally:
        sys.settrace(outer)
    return found[0] if found else Location()


def locate(frames: Iterable[tuple[FrameType, int]], paths: dict[int, str]) -> Location:
    """The innermost module and user's line in `frames`, which run from the innermost outwards.

    `paths` maps the id of each of the model's modules to its path.
    """
    module, source = None, None
    for frame, line in frames:
        code = frame.f_code
        if source is None and is_users(code.co_filename):
            source = code.co_filename, line
        if module is None and code is torch.nn.Module._call_impl.__code__:
            module = paths.get(id(frame.f_locals["self"]))
        if source is not None and module is not None:
            break
    return Location(module or "", *(source or ("", 0)))
