"""Keeps executables on disk, under a hash of all that they were compiled from."""

import contextlib
import fcntl
import functools
import hashlib
import json
import os
import platform
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from . import files
from ._native import library, runtime_api
from .compiler import Compiled, compile_quietly, get_targets, load_executable
from .errors import CompileWarning, Error
from .program import Program

_DEFAULT_MEBIBYTES = 2048
# The compiler reads these.
_VARIABLES = ("AUTOPAR_THREADS", "CUDA_HOME", "CUDA_VISIBLE_DEVICES")
_CPU_FIELDS = ("vendor_id", "cpu family", "model", "flags", "Features", "CPU part")


def compile_cached(
    program: Program, strategy: Mapping[str, Any], on_miss: Callable[[], None]
) -> Compiled:
    """Of the processes that want one executable at a time, the first compiles it for all."""
    limit = _find_limit()
    dumps = "cuda" in get_targets(strategy) and os.environ.get("AUTOPAR_DUMP_KERNELS")
    if not limit or dumps or (folder := _open_folder()) is None:
        on_miss()
        return compile_quietly(program, strategy)
    key = _hash(program, strategy)
    path = folder / f"{key}.apx"
    with _locked(folder / f"{key[:2]}.lock"):
        # A file that is absent, damaged or being removed is a miss.
        with contextlib.suppress(Error, OSError):
            os.utime(path)
            return load_executable(path)
        on_miss()
        compiled = compile_quietly(program, strategy)
        try:
            compiled.save(path)
            _trim(folder, limit)
        except (Error, OSError) as error:
            _warn(folder, str(error))
    return compiled


@functools.cache
def identify_build() -> str:
    digest = hashlib.sha256()
    for name in ("autopar_compiler", "autopar_core"):
        digest.update(library.find(name).read_bytes())
    return digest.hexdigest()


def _hash(program: Program, strategy: Mapping[str, Any]) -> str:
    """The host counts: the code is for its processor, and the plan for its cores and memory."""
    processor = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
    facts = [
        identify_build(),
        strategy,
        platform.machine(),
        [line for line in processor if line.partition(":")[0].strip() in _CPU_FIELDS],
        len(os.sched_getaffinity(0)),
        os.sysconf("SC_PHYS_PAGES"),
        runtime_api.count_processes(),
        [os.environ.get(name) for name in _VARIABLES],
    ]
    digest = hashlib.sha256(json.dumps(facts, sort_keys=True).encode())
    # A name that is no file's is that of a built-in cluster, or an error of the compiler's.
    if (cluster := strategy.get("cluster")) and files.as_path(cluster).is_file():
        digest.update(hashlib.sha256(files.read(cluster)).digest())
    digest.update(bytes(program))
    return digest.hexdigest()


def _find_limit() -> int:
    text = os.environ.get("AUTOPAR_CACHE_MIB", "").strip() or str(_DEFAULT_MEBIBYTES)
    if not text.isdecimal():
        raise Error(f"AUTOPAR_CACHE_MIB must be a whole number, with 0 for no cache, not {text!r}")
    return int(text) << 20


def _open_folder() -> Path | None:
    """Executables hold native code, so the folder must be the user's alone."""
    base = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    folder = Path(os.environ.get("AUTOPAR_CACHE_DIR") or base / "autopar")
    try:
        folder = folder.expanduser()
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.stat()
        if status.st_uid != os.geteuid() or status.st_mode & 0o022:
            raise OSError("other users can write to it")
        # What the cache adds and removes stays apart from whatever else the folder holds.
        (folder / "executables").mkdir(0o700, exist_ok=True)
    except (OSError, RuntimeError) as error:
        _warn(folder, str(error))
        return None
    return folder / "executables"


def _warn(folder: Path, reason: str) -> None:
    message = f"cannot use '{folder}' as a cache: {reason}; set AUTOPAR_CACHE_DIR to another folder"
    warnings.warn(message, CompileWarning, stacklevel=1)


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Without locks, as on some network file systems, the processes only repeat each other."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            lock = stack.enter_context(path.open("a"))
            fcntl.flock(lock, fcntl.LOCK_EX)
            # A child that was forked meanwhile would otherwise keep it.
            stack.callback(fcntl.flock, lock, fcntl.LOCK_UN)
        yield


def _trim(folder: Path, limit: int) -> None:
    """Removes the files that were used longest ago."""
    found = []
    for path in folder.iterdir():
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            found.append((status.st_mtime_ns, status.st_size, path))
    total = 0
    for _, size, path in sorted(found, reverse=True):
        total += size
        if total > limit and size:
            path.unlink(missing_ok=True)
