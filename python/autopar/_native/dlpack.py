"""Passes tensors to and from the runtime as DLPack's `DLTensor`."""

from __future__ import annotations

import ctypes
import math
import struct
import sys
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p
from typing import TYPE_CHECKING, Any, NamedTuple

from ..errors import Error, describe_type
from .library import decode, encode

if TYPE_CHECKING:
    import torch


class DataType(ctypes.Structure):
    _fields_ = (("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16))


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("dtype", DataType),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class NamedTensor(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("tensor", Tensor))


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("version", c_uint64),
        ("manager", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", Tensor),
    )


# DLPack's type code and width, to PyTorch's name and the `struct` module's format.
_TYPES = {
    (0, 8): ("int8", "b"),
    (0, 16): ("int16", "h"),
    (0, 32): ("int32", "i"),
    (0, 64): ("int64", "q"),
    (1, 8): ("uint8", "B"),
    (1, 16): ("uint16", "H"),
    (1, 32): ("uint32", "I"),
    (1, 64): ("uint64", "Q"),
    (2, 16): ("float16", "e"),
    (2, 32): ("float32", "f"),
    (2, 64): ("float64", "d"),
    (4, 16): ("bfloat16", "f"),
    (6, 8): ("bool", "?"),
}

# DLPack's code for a GPU's memory, and its name for the legacy default stream.
_CUDA, _LEGACY_STREAM = 2, 1
# Its codes for the CPU's memory, and for two kinds of type.
CPU, INTEGER, FLOAT = 1, 0, 2

# Prototypes of our own, because those on ctypes.pythonapi are shared with other packages.
_capsule_name = ctypes.PYFUNCTYPE(c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Owned(NamedTuple):
    """A tensor of our own, and the object that holds its elements."""

    tensor: Tensor
    elements: object


def _exportable(value: Any) -> Any:
    """NumPy exports no scalar, no foreign byte order and no field of a record."""
    numpy = sys.modules.get("numpy")
    if numpy is None or not hasattr(value, "__array__"):
        return value
    if hasattr(value, "__dlpack__") and not isinstance(value, numpy.ndarray):
        return value
    if numpy.ma.is_masked(value):
        raise ValueError("some of its elements are masked; fill them")
    value = numpy.asarray(value)
    if value.dtype.isnative and not any(step % (value.itemsize or 1) for step in value.strides):
        return value
    return value.astype(value.dtype.newbyteorder("="), order="C")


class Borrowed:
    """A view of another library's tensor, valid while this object lives.

    The capsule is never marked as consumed, so its own destructor releases the tensor.
    """

    def __init__(self, value: Any, subject: str) -> None:
        if not hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
            raise Error(f"{subject} is {describe_type(value)}, not a tensor")
        if getattr(value, "requires_grad", False):
            value = value.detach()
        if hasattr(value, "resolve_neg"):
            # PyTorch may keep a sign beside the elements, which DLPack would lose.
            value = value.resolve_neg()
        try:
            value = _exportable(value)
            # The producer makes this stream wait for its own, and the runtime waits for this one.
            on_gpu = hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] == _CUDA
            stream = {"stream": _LEGACY_STREAM} if on_gpu else {}
            # PyTorch exports only from its current GPU, which need not be the rank's.
            torch = sys.modules.get("torch")
            is_pytorchs = on_gpu and torch is not None and isinstance(value, torch.Tensor)
            with torch.cuda.device(value.device) if torch and is_pytorchs else nullcontext():
                try:
                    # Only the versioned form can describe a read-only array.
                    self._capsule = value.__dlpack__(max_version=(1, 0), **stream)
                except TypeError:
                    self._capsule = value.__dlpack__(**stream)
        except (AttributeError, BufferError, RuntimeError, TypeError, ValueError) as error:
            raise Error(f"{subject} cannot be read as a dense tensor: {error}") from None
        name = _capsule_name(self._capsule)
        address = _capsule_pointer(self._capsule, name)
        versioned = name == b"dltensor_versioned"
        self.tensor = Tensor.from_address(address + versioned * _VersionedTensor.tensor.offset)


class NamedTensors:
    """An array of `AutoparNamedTensor`, valid while this object lives."""

    def __init__(self, tensors: Mapping[str, Any], subject: str) -> None:
        if not isinstance(tensors, Mapping):
            raise Error(f"{subject} must map names to tensors, but is {describe_type(tensors)}")
        self._borrowed: dict[bytes, Owned | Borrowed] = {
            encode(str(name)): (
                value if isinstance(value, Owned) else Borrowed(value, f"'{name}' in {subject}")
            )
            for name, value in tensors.items()
        }
        self.count = len(self._borrowed)
        self.array = (NamedTensor * self.count)(
            *(NamedTensor(name, borrowed.tensor) for name, borrowed in self._borrowed.items())
        )

    def shapes(self) -> dict[str, tuple[int, ...]]:
        tensors = {decode(name): each.tensor for name, each in self._borrowed.items()}
        return {name: tuple(x.shape[dim] for dim in range(x.ndim)) for name, x in tensors.items()}


def type_name(dtype: DataType) -> str:
    return _TYPES[dtype.code, dtype.bits][0]


def empty(shape: Sequence[int], dtype: str) -> torch.Tensor:
    try:
        import torch
    except ModuleNotFoundError:
        raise Error("tensors are returned as PyTorch's, and PyTorch is not installed") from None
    return torch.empty(tuple(shape), dtype=getattr(torch, dtype), device="cpu")


def copy_out(tensor: Tensor) -> Any:
    """Copies a dense tensor: a scalar to a Python number, anything else to a PyTorch tensor."""
    name, layout = _TYPES[tensor.dtype.code, tensor.dtype.bits]
    shape = [tensor.shape[dim] for dim in range(tensor.ndim)]
    start, size = tensor.data + tensor.byte_offset, math.prod(shape) * tensor.dtype.bits // 8
    if not shape:
        # A bf16 is the upper half of an f32.
        raw = ctypes.string_at(start, size).rjust(struct.calcsize(layout), b"\0")
        return struct.unpack(f"<{layout}", raw)[0]
    result = empty(shape, name)
    ctypes.memmove(result.data_ptr(), start, size)
    return result
