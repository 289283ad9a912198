"""Finds the place in the user's model that an op or a failure comes from."""

import functools
import sysconfig
from collections.abc import Iterable
from pathlib import Path
from types import FrameType
from typing import NamedTuple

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
def _is_users(file: str) -> bool:
    path = Path(file)
    if file.startswith(("<frozen", "<eval_with_key")) or any(map(path.is_relative_to, _LIBRARIES)):
        return False
    return not path.is_relative_to(_STANDARD_LIBRARY) or "site-packages" in path.parts


def locate(frames: Iterable[tuple[FrameType, int]], paths: dict[int, str]) -> Location:
    """The innermost module and user's line in `frames`, which run from the innermost outwards.

    `paths` maps the id of each of the model's modules to its path.
    """
    module, source = None, None
    for frame, line in frames:
        code = frame.f_code
        if source is None and _is_users(code.co_filename):
            source = code.co_filename, line
        if module is None and code is torch.nn.Module._call_impl.__code__:
            module = paths.get(id(frame.f_locals["self"]))
        if source is not None and module is not None:
            break
    return Location(module or "", *(source or ("", 0)))
