"""Reads and writes whole files, with failures as `Error`."""

import contextlib
import os
import uuid
from pathlib import Path

from .errors import Error, describe_type

StrPath = str | os.PathLike[str]


def as_path(path: StrPath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise Error(f"expected a file's path, not {describe_type(path)}")
    if "\0" in os.fspath(path):
        raise Error(f"the path {os.fspath(path)!r} holds a null character")
    return Path(path)


def read(path: StrPath) -> bytes:
    try:
        return as_path(path).read_bytes()
    except OSError as error:
        raise Error(f"cannot read '{path}': {error.strerror}") from None


def write(path: StrPath, contents: bytes) -> None:
    """Replaces the file at once, so that a failed write leaves the old one whole."""
    target = Path(os.path.realpath(as_path(path)))
    draft = target.parent / f".autopar-{uuid.uuid4().hex}"
    try:
        if target.exists() and not target.is_file():
            # A device or pipe must not be replaced by a file.
            target.write_bytes(contents)
        else:
            draft.write_bytes(contents)
            draft.replace(target)
    except OSError as error:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise Error(f"cannot write '{path}': {error.strerror}") from None
