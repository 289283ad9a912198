"""Finds the place in the user's model that an op or a failure comes from."""

import functools
import sysconfig
from collections.abc import Iterable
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
def is_library(file: str) -> bool:
    return any(map(Path(file).is_relative_to, _LIBRARIES))


@functools.cache
def is_users(file: str) -> bool:
    path = Path(file)
    if file.startswith("<frozen") or is_library(file):
        return False
    return not path.is_relative_to(_STANDARD_LIBRARY) or "site-packages" in path.parts


@functools.cache
def is_installed(file: str) -> bool:
    """Whether the file is a library's, rather than of the user's own project."""
    return not is_users(file) or "site-packages" in Path(file).parts


def defined_at(function: Any) -> Location:
    code = getattr(getattr(function, "func", function), "__code__", None)
    return Location("", code.co_filename, code.co_firstlineno) if code else Location()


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
