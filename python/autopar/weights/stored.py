"""Reads the tensors of a safetensors file, a PyTorch file or a mapping, one at a time."""

import contextlib
import functools
import pickle
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy
import torch
from torch.utils.dlpack import from_dlpack

from ..errors import Error, describe_type
from .lazy import Lazy, meta_like

SAFETENSORS_DTYPES = {
    "BOOL": torch.bool,
    "U8": torch.uint8,
    "U16": torch.uint16,
    "U32": torch.uint32,
    "U64": torch.uint64,
    "I8": torch.int8,
    "I16": torch.int16,
    "I32": torch.int32,
    "I64": torch.int64,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F32": torch.float32,
    "F64": torch.float64,
    "C64": torch.complex64,
}
PYTORCH_SUFFIXES = (".bin", ".pt", ".pth")


def open_file(path: Path) -> dict[str, Lazy]:
    if not path.is_file():
        reason = "it is not a regular file" if path.exists() else "there is no such file"
        raise Error(f"cannot read '{path}': {reason}")
    if path.suffix in PYTORCH_SUFFIXES:
        likes = {key: meta_like(tensor) for key, tensor in _map_pytorch(path).items()}
    else:
        with _open_safetensors(path) as file:
            likes = {key: _like(file.get_slice(key)) for key in file.offset_keys()}
    version = _version(path)
    return {
        key: Lazy(like, functools.partial(_read, path, key, version), (key,))
        for key, like in likes.items()
    }


def open_mapping(weights: Mapping[Any, Any]) -> dict[str, Lazy]:
    """Looks each value up again when it is wanted, as the mapping may be lazy itself."""

    def get(key: Any) -> torch.Tensor:
        value = weights[key]
        if isinstance(value, torch.Tensor):
            if value.is_meta:
                raise Error(f"'{key}' in the weights is on the meta device, and has no values")
            return value.detach()
        try:
            if isinstance(value, numpy.ndarray | numpy.generic):
                # PyTorch takes neither negative strides nor another byte order.
                return torch.from_numpy(numpy.array(value, value.dtype.newbyteorder("=")))
            return from_dlpack(value)
        except (TypeError, ValueError, RuntimeError, BufferError, AssertionError, AttributeError):
            raise Error(
                f"'{key}' in the weights must be a tensor, but is {describe_type(value)}"
            ) from None

    return {
        str(key): Lazy(meta_like(get(key)), functools.partial(get, key), (str(key),))
        for key in weights
        if not str(key).endswith("_extra_state")
    }


def _like(header: Any) -> torch.Tensor:
    # The other dtypes are all quantized. As bytes they are refused only where they are used.
    dtype = SAFETENSORS_DTYPES.get(header.get_dtype(), torch.uint8)
    return torch.empty(header.get_shape(), dtype=dtype, device="meta")


def _version(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def _read(path: Path, key: str, version: tuple[int, int] | None) -> torch.Tensor:
    if _version(path) != version:
        raise Error(f"cannot read '{key}' from '{path}': the file has changed since it was opened")
    if path.suffix in PYTORCH_SUFFIXES:
        return _map_pytorch(path)[key].detach().clone()
    with _open_safetensors(path) as file:
        tensor: torch.Tensor = file.get_tensor(key)
        return tensor


@contextlib.contextmanager
def _open_safetensors(path: Path) -> Iterator[Any]:
    try:
        import safetensors
    except ModuleNotFoundError:
        raise Error(f"cannot read '{path}': the package safetensors is not installed") from None
    try:
        # A mapping would take address space for the full file, and leave pages resident.
        with safetensors.safe_open(path, "pt", backend="pread") as file:
            yield file
    except (safetensors.SafetensorError, OSError) as error:
        raise Error(f"cannot read '{path}' as a safetensors file: {error}") from None


def _map_pytorch(path: Path) -> dict[str, torch.Tensor]:
    try:
        state = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except pickle.UnpicklingError:
        reason = "it holds more than tensors, and loading it could run code"
    except OSError as error:
        reason = str(error.strerror)
    except Exception:
        reason = "it is damaged, or not in the zip format of torch.save"
    else:
        if isinstance(state, dict) and all(isinstance(x, torch.Tensor) for x in state.values()):
            return {str(key): tensor for key, tensor in state.items()}
        reason = "it is not a dictionary of tensors"
    raise Error(f"cannot read '{path}': {reason}; give the weights as safetensors")
