"""Temporary folders for checkpoints on their way to or from a URL."""

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

_PREFIX = "autopar-stage-"


@contextlib.contextmanager
def make_folder() -> Iterator[Path]:
    """Makes an empty folder and locks it, so an unlocked one belongs to a killed process."""
    # A TMPDIR may be shared by nodes that do not see each other's locks.
    prefix = f"{_PREFIX}{os.uname().nodename}@"
    for other in Path(tempfile.gettempdir()).iterdir():
        if other.name.startswith(prefix):
            with contextlib.suppress(OSError), _opened(other) as descriptor:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # The folder inside is made once the lock is held.
                if os.fstat(descriptor).st_uid == os.geteuid() and (other / "files").is_dir():
                    shutil.rmtree(other)
    with tempfile.TemporaryDirectory(prefix=prefix) as name, _opened(Path(name)) as descriptor:
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        stage = Path(name, "files")
        stage.mkdir()
        try:
            yield stage
        finally:
            shutil.rmtree(stage, ignore_errors=True)


@contextlib.contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
