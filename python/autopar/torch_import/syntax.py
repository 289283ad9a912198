"""MLIR's spelling of types, names and constants."""

import base64
import functools
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import torch

Number = bool | int | float

ELEMENT_TYPES = {
    torch.bool: "i1",
    torch.uint8: "ui8",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
}
_BITS_OF_SIZE = {2: torch.uint16, 4: torch.uint32, 8: torch.uint64}
_CHUNK_BYTES = 1 << 20


class TensorType(NamedTuple):
    shape: tuple[int, ...]
    dtype: torch.dtype

    @staticmethod
    def of(tensor: torch.Tensor) -> "TensorType":
        return TensorType(tuple(tensor.shape), tensor.dtype)

    def __str__(self) -> str:
        element = ELEMENT_TYPES.get(self.dtype, str(self.dtype))
        return f"tensor<{'x'.join([*map(str, self.shape), element])}>"

    def flaw(self) -> str | None:
        """Why the dialect has no such type, as the end of a sentence."""
        if self.dtype not in ELEMENT_TYPES:
            return f"has the element type {self.dtype}, which is not supported"
        if 0 in self.shape:
            return f"has the shape {list(self.shape)}, and empty tensors are not supported"
        return None


def string(text: str) -> str:
    """A string literal. It holds no percent sign, so it is never taken for a placeholder."""
    plain = (
        chr(byte) if 32 <= byte < 127 and byte not in b'"\\%' else f"\\{byte:02X}"
        for byte in text.encode(errors="surrogateescape")
    )
    return f'"{"".join(plain)}"'


def symbol(name: str) -> str:
    return f"@{name if re.fullmatch(r'[A-Za-z_][A-Za-z0-9_.$]*', name) else string(name)}"


def integers(values: Iterable[int]) -> str:
    return f"[{', '.join(map(str, values))}]"


def array(name: str, values: Iterable[int]) -> str:
    """An attribute that is a list of integers."""
    return f"{name} = array<i64: {', '.join(map(str, values))}>"


def floats(attributes: Mapping[str, float]) -> str:
    """An op's dictionary of f64 attributes with a space before it, or nothing if there are none."""
    entries = ", ".join(f"{name} = {scalar(value)} : f64" for name, value in attributes.items())
    return entries and f" {{{entries}}}"


def scalar(value: Number, dtype: torch.dtype = torch.float64) -> str:
    """`value`, converted as PyTorch converts it, as an element of type `dtype`."""
    if dtype == torch.bool:
        return "true" if value else "false"
    if not dtype.is_floating_point:
        limits = torch.iinfo(dtype)
        return str((int(value) - limits.min) % (1 << limits.bits) + limits.min)
    return _float(repr(float(value)), dtype)


@functools.cache
def _float(text: str, dtype: torch.dtype) -> str:
    rounded = torch.tensor(float(text), dtype=torch.float64, device="cpu").to(dtype)
    if not math.isfinite(rounded.item()):
        return f"0x{rounded.view(_BITS_OF_SIZE[dtype.itemsize]).item():X}"
    # Without a point, MLIR would read an integer.
    return text if "." in text else text.replace("e", ".0e")


def elements(tensor: torch.Tensor) -> str:
    """The contents of a `dense<...>`, as nested lists."""
    if tensor.dim() == 0:
        return scalar(tensor.item(), tensor.dtype)
    return f"[{', '.join(map(elements, tensor))}]"


def raw_bytes(tensor: torch.Tensor) -> memoryview:
    """The elements in row-major order. A contiguous tensor on the CPU is not copied."""
    return tensor.cpu().contiguous().view(-1).view(torch.uint8).numpy().data


def hex_attribute(tensor: torch.Tensor) -> Iterator[bytes]:
    """A `dense<...>` with the bytes in hex and the type, in pieces of a bounded size."""
    raw = raw_bytes(tensor)
    yield b'dense<"0x'
    for start in range(0, len(raw), _CHUNK_BYTES):
        yield base64.b16encode(raw[start : start + _CHUNK_BYTES])
    yield f'"> : {TensorType.of(tensor)}'.encode()
