"""Serial programs, and the ways to obtain one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from . import files
from ._native import compiler_api
from .errors import Error

if TYPE_CHECKING:
    import torch


class Program:
    """A serial forward program in the `ap` dialect. `str(program)` is its MLIR."""

    def __init__(self, text: str, origin: str = "<program>") -> None:
        """`origin` names the program in errors. The text is checked when it is compiled."""
        self._text = text
        self.origin = origin

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"<autopar.Program from {self.origin}>"

    def save(self, path: files.StrPath) -> None:
        """Writes the MLIR text, which `load_program` and the tools read."""
        files.write(path, self._text.encode())


def load_program(path: files.StrPath) -> Program:
    """Reads and verifies a program from MLIR text or bytecode."""
    source = files.read(path)
    printed = compiler_api.parse_program(source, str(path))
    # Text is kept as written, so that later errors give the file's own line numbers.
    text = printed if source.startswith(b"ML\xefR") else source
    return Program(text.decode(errors="replace"), str(path))


def from_torch(
    model: torch.nn.Module,
    batch: Mapping[str, torch.Tensor],
    *,
    loss: Callable[[Any, dict[str, torch.Tensor]], Any] | None = None,
) -> Program:
    """Imports an unmodified PyTorch model, which may be on the meta device.

    `batch` holds example tensors, which fix the inputs' shapes and types and are passed to the
    model as keyword arguments. The model returns a scalar loss or something with a `loss`;
    `loss(model, batch)` replaces that call. A model without a loss compiles for inference only.
    """
    try:
        from .torch_import import import_model
    except ModuleNotFoundError as error:
        raise Error(f"from_torch needs PyTorch: {error}") from error
    return Program(import_model(model, batch, loss), f"<{type(model).__name__}>")
