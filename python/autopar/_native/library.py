"""Finds and loads the shared libraries."""

import ctypes
import functools
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..errors import Error

# A function's result type and argument types.
Signature = tuple[Any, Sequence[Any]]

_PACKAGE = Path(__file__).resolve().parents[1]

# A process holds one library of each name, the first that it loads. A conda environment has newer
# builds of these than the system, and its PyTorch needs them, whereas ours accept either.
_SHARED_WITH_ENVIRONMENT = ("libgcc_s.so.1", "libstdc++.so.6", "libgomp.so.1")

# Where a wheel has the libraries, and where a checkout does.
_FOLDERS = (_PACKAGE / "_prefix" / "lib", _PACKAGE.parents[1] / "build" / "lib")

_FROM_THE_SYSTEM = ("libMLIR.so", "libLLVM.so", "libprotobuf.so")


def find(name: str) -> Path:
    """The path of `lib<name>.so`."""
    file_name = f"lib{name}.so"
    chosen = os.environ.get("AUTOPAR_LIBRARY_DIR")
    folders = (Path(chosen),) if chosen else _FOLDERS
    for folder in folders:
        if (folder / file_name).is_file():
            return (folder / file_name).resolve()
    raise Error(
        f"{file_name} is not in {' or '.join(map(str, folders))}: build it with scripts/setup, "
        "or set AUTOPAR_LIBRARY_DIR to its folder"
    )


def _advise(failure: str) -> str:
    """The loader's message starts with the one library that it missed, but others may be too."""
    if not failure.startswith(_FROM_THE_SYSTEM):
        return ""
    return (
        "; on Debian 12, training needs the packages libprotobuf32 and libdnnl2, and compiling "
        "also libmlir-22, libllvm22 and lld-22"
    )


def load(name: str, signatures: Mapping[str, Signature]) -> ctypes.CDLL:
    """Loads `lib<name>.so` without exposing its symbols to other libraries."""
    path = find(name)
    environment = Path(sys.base_prefix)
    try:
        if (environment / "conda-meta").is_dir():
            for shared in _SHARED_WITH_ENVIRONMENT:
                if (environment / "lib" / shared).exists():
                    ctypes.CDLL(str(environment / "lib" / shared), ctypes.RTLD_LOCAL)
        library = ctypes.CDLL(str(path), ctypes.RTLD_LOCAL)
        for symbol, (result, arguments) in signatures.items():
            function = getattr(library, symbol)
            function.restype, function.argtypes = result, arguments
    except (OSError, AttributeError) as error:
        raise Error(f"cannot load {path}: {error}{_advise(str(error))}") from None
    return library


def on_demand(name: str, signatures: Mapping[str, Signature]) -> Callable[[], ctypes.CDLL]:
    """Returns a function that loads the library at its first call, so that no import needs it."""
    return functools.cache(lambda: load(name, signatures))


def listed(function: Any, pointer: object) -> list[Any]:
    """Calls a function that returns an array and stores its length."""
    count = ctypes.c_size_t()
    return list(function(pointer, ctypes.byref(count))[: count.value])


def encode(text: str) -> bytes:
    """A C string. A null character would cut it short and so name something else."""
    if "\0" in text:
        raise Error(f"{text!r} holds a null character")
    return text.encode(errors="surrogateescape")


def decode(text: bytes) -> str:
    return text.decode(errors="replace")
