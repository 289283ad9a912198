"""What the programs from ONNX's and Paddle's files have in common."""

from __future__ import annotations

import contextlib
import json
import operator
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from . import files
from ._native import compiler_api
from .errors import Error, describe_type
from .program import Program

if TYPE_CHECKING:
    import torch


class ImportedProgram(Program):
    """A program that the compiler's library reads, and reads again for its weights."""

    _format: ClassVar[compiler_api.Format]
    _warning: ClassVar[type[Warning]]

    def __init__(self, path: files.StrPath, *, dims: object, **options: object) -> None:
        if isinstance(dims, Mapping):
            dims = {str(name): size for name, size in dims.items()}
        given = {k: v for k, v in {"dims": dims, **options}.items() if v is not None}
        self._options = json.dumps(given, default=self._as_integer)
        self._path = str(files.as_path(path).absolute())
        imported = compiler_api.import_model(self._format, str(files.as_path(path)), self._options)
        super().__init__(imported.program.decode(errors="replace"), str(path))
        report = json.loads(imported.report)
        self._sources = [files.as_path(source).absolute() for source in report["sources"]]
        for message in report["warnings"]:
            warnings.warn(message, self._warning, stacklevel=3)

    def save(self, path: files.StrPath) -> None:
        """Writes the MLIR text, to any file but those of the imported model."""
        for source in self._sources:
            with contextlib.suppress(OSError):
                if source.samefile(files.as_path(path)):
                    raise Error(f"the program would overwrite '{source}'; choose another file")
        super().save(path)

    def weights(self) -> dict[str, torch.Tensor]:
        """A copy of the file's tensors, as `Trainer` takes them."""
        imported = self._import_again(copy=True)
        if reason := json.loads(imported.report).get("no_weights"):
            raise Error(reason)
        return imported.weights

    def save_weights(self, path: files.StrPath) -> None:
        """Writes the same as a safetensors file, without PyTorch and without a copy in memory."""
        target = str(files.as_path(path))
        self._import_again()
        compiler_api.import_model(self._format, self._path, self._options, save=target)

    def _import_again(self, *, copy: bool = False) -> compiler_api.Imported:
        imported = compiler_api.import_model(self._format, self._path, self._options, copy=copy)
        if imported.program.decode(errors="replace") != str(self):
            raise Error(f"'{self._path}' now holds another model; import it again")
        return imported

    def _as_integer(self, value: Any) -> int:
        try:
            return operator.index(value)
        except TypeError:
            caller = f"from_{self._format.lower()}"
            raise Error(f"{caller} cannot take {describe_type(value)} among its options") from None
