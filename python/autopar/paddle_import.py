"""Programs that PaddlePaddle saved, which the compiler's library reads and writes back."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from . import files
from ._native import compiler_api, dlpack
from .errors import PaddleWarning
from .imported import ImportedProgram


class PaddleProgram(ImportedProgram):
    """A program that can also give the weights of its files, and write trained ones for Paddle."""

    _format = "Paddle"
    _warning = PaddleWarning

    def save_paddle(self, path: files.StrPath, weights: Mapping[str, Any]) -> None:
        """Writes the saved model with `weights`, such as a trainer's `state_dict()`.

        `path` is a prefix for `paddle.jit.load`. If it ends in ".pdparams", it gets only the
        weights, for `paddle.load` and a layer's `set_state_dict`.
        """
        # A final slash says that a folder is meant, which is refused.
        target = str(files.as_path(path)) + "/" * str(path).endswith("/")
        tensors = dlpack.NamedTensors(weights, "weights")
        self._import_again()
        compiler_api.export_paddle(self._path, tensors, target)


def from_paddle(
    path: files.StrPath,
    *,
    training: bool = True,
    dims: Mapping[str, int] | None = None,
    loss: str | None = None,
    loss_output: str | None = None,
) -> PaddleProgram:
    """Imports a program that Paddle saved: PREFIX.json, PREFIX.pdmodel, or the prefix alone.

    `training` turns on dropout and batch statistics, which `paddle.jit.save` always saves as off.
    `dims` gives the sizes that were saved as None, each under "INPUT:AXIS".

    A scalar output is the loss. `loss` is "cross_entropy" or "mse" to attach one to the first
    output or to `loss_output`, which adds the input `labels`, or "none" to keep every output.
    """
    return PaddleProgram(path, training=training, dims=dims, loss=loss, loss_output=loss_output)
