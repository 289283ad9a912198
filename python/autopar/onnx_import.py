"""Programs from ONNX files, which the compiler's library reads."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from . import files
from .errors import OnnxWarning
from .imported import ImportedProgram


class OnnxProgram(ImportedProgram):
    """A program that can also give the weights of its file, which it reads only when asked."""

    _format = "Onnx"
    _warning = OnnxWarning


def from_onnx(
    path: files.StrPath,
    *,
    dims: Mapping[str, int] | None = None,
    trainable: str | Sequence[str] | None = None,
    loss: str | None = None,
    loss_output: str | None = None,
) -> OnnxProgram:
    """Imports an ONNX file. Its float initializers of rank 1 or more are the parameters, or else
    those that match the `trainable` patterns. `dims` gives the sizes of symbolic dimensions.

    A scalar output is the loss. `loss` is "cross_entropy" or "mse" to attach one to the first
    output or to `loss_output`, which adds the input `labels`, or "none" to keep every output.
    """
    patterns = [trainable] if isinstance(trainable, str) else trainable
    return OnnxProgram(path, dims=dims, trainable=patterns, loss=loss, loss_output=loss_output)
