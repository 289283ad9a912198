"""Serial programs, and the ways to obtain one."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from . import files
from ._native import compiler_api
from .errors import Error, describe_type

if TYPE_CHECKING:
    import torch

_STRING = rb'"[^"]*"'
_ESCAPE = rb"\\(\\|\w\w)"
_FIXED_INPUTS = rb"torch\.fixed_inputs = \[((?:%b(?:, )?)*)\]" % _STRING


class Program:
    """A serial forward program in the `ap` dialect. `str(program)` is its MLIR."""

    def __init__(self, text: str | bytes, origin: str = "<program>") -> None:
        """`origin` names the program in errors. The text is checked when it is compiled."""
        self._text = text
        self.origin = origin

    def __str__(self) -> str:
        return self._text.decode() if isinstance(self._text, bytes) else self._text

    def __bytes__(self) -> bytes:
        return self._text if isinstance(self._text, bytes) else self._text.encode()

    def __repr__(self) -> str:
        return f"<autopar.Program from {self.origin}>"

    @property
    def fixed_inputs(self) -> tuple[str, ...]:
        """The inputs that the model reads into Python, and that must equal the example batch's."""
        found = re.search(_FIXED_INPUTS, bytes(self))
        names = re.findall(_STRING, found[1]) if found else []
        return tuple(re.sub(_ESCAPE, _unescaped, name[1:-1]).decode() for name in names)

    def save(self, path: files.StrPath) -> None:
        """Writes the MLIR text, which `load_program` and the tools read."""
        files.write(path, bytes(self))

    def prune(self, outputs: Sequence[str] = (), inputs: Sequence[str] = ()) -> Program:
        """The program for inference, with only what `outputs` need; by default all of its own.

        An output is one of the program's or a module, and `"logits=lm_head"` also names it. If
        `inputs` are given, the outputs must need exactly those.
        """
        text = compiler_api.prune_program(
            bytes(self), self.origin, as_names(outputs, "outputs"), as_names(inputs, "inputs")
        )
        return Program(text.decode(errors="replace"), self.origin)


def _unescaped(escape: re.Match[bytes]) -> bytes:
    return escape[1] if len(escape[1]) == 1 else bytes.fromhex(escape[1].decode())


def as_names(names: object, place: str) -> list[str]:
    if isinstance(names, str):
        return [names]
    if not isinstance(names, Sequence):
        raise Error(f"{place} is {describe_type(names)}, not a list of names")
    for name in names:
        if not isinstance(name, str):
            raise Error(f"{place} holds {describe_type(name)}, not a name")
    return list(names)


def load_program(path: files.StrPath) -> Program:
    """Reads and verifies a program from MLIR text or bytecode."""
    source = files.read(path)
    printed = compiler_api.parse_program(source, str(path))
    # Text is kept as written, so that later errors give the file's own line numbers.
    text = printed if source.startswith(b"ML\xefR") else source
    return Program(text.decode(errors="replace"), str(path))


def from_torch(
    model: torch.nn.Module,
    batch: Mapping[str, Any],
    *,
    loss: Callable[[Any, dict[str, torch.Tensor]], Any] | None = None,
    outputs: Sequence[str] = (),
) -> Program:
    """Imports an unmodified PyTorch model, which may be on the meta device.

    `batch` holds example tensors or arrays, which fix the inputs' shapes and types and are passed
    to the model as keyword arguments. The model returns a scalar loss or something with a `loss`;
    `loss(model, batch)` replaces that call. A model without a loss compiles for inference only.
    The program returns every scalar that the model does, and the tensors named in `outputs`.
    The wrappers of `torch.compile`, `DataParallel` and `DistributedDataParallel` are taken off.
    """
    try:
        from .loop import guards
        from .torch_import import import_model
    except ModuleNotFoundError as error:
        raise Error(f"from_torch needs PyTorch: {error}") from error
    with guards.lifted():
        imported = import_model(model, batch, loss, as_names(outputs, "outputs"))
    return Program(imported.text(), f"<{type(model).__name__}>")
