"""Reads and writes whole files, with failures as `Error`."""

import os
import stat
from pathlib import Path

from ._native import checkpoint_api
from .errors import Error, describe_type

StrPath = str | os.PathLike[str]

# As in autopar/Support/Limits.h.
MAX_FILE_BYTES, MAX_SETTINGS_BYTES = 2 << 30, 64 << 20


def as_path(path: StrPath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise Error(f"expected a file's path, not {describe_type(path)}")
    if "\0" in os.fspath(path):
        raise Error(f"the path {os.fspath(path)!r} holds a null character")
    return Path(path)


def read(path: StrPath) -> bytes:
    try:
        with as_path(path).open("rb") as file:
            status = os.fstat(file.fileno())
            max_bytes = MAX_SETTINGS_BYTES if stat.S_ISCHR(status.st_mode) else MAX_FILE_BYTES
            blocks, size = [], 0
            while max(size, status.st_size) <= max_bytes:
                blocks.append(file.read(max(status.st_size - size, 1 << 20)))
                if not blocks[-1]:
                    return b"".join(blocks[:-1])
                size += len(blocks[-1])
    except OSError as error:
        raise Error(f"cannot read '{path}': {error.strerror}") from None
    raise Error(f"cannot read '{path}': it is larger than the limit of {max_bytes >> 20} MiB")


def write(path: StrPath, contents: bytes) -> None:
    """Replaces the file at once, so that a failed write leaves the old one whole."""
    checkpoint_api.write_file(as_path(path), contents)
