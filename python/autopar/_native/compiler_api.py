"""autopar-c/Compiler.h."""

import ctypes
import json
from collections.abc import Callable, Sequence
from ctypes import POINTER, byref, c_char_p, c_size_t, c_void_p
from typing import Any, Literal, NamedTuple

from ..errors import Error
from . import dlpack
from .library import Signature, decode, encode, listed, on_demand
from .worker import run_interruptibly

_REQUEST = [c_char_p, c_size_t, c_char_p, c_char_p, c_char_p]
_TENSORS = [POINTER(dlpack.NamedTensor), c_size_t]
_SIGNATURES: dict[str, Signature] = {
    "autoparParseProgram": (c_void_p, [c_char_p, c_size_t, c_char_p]),
    "autoparImportOnnx": (c_void_p, [c_char_p, c_char_p, c_char_p]),
    "autoparImportPaddle": (c_void_p, [c_char_p, c_char_p, c_char_p]),
    "autoparExportPaddle": (c_void_p, [c_char_p, *_TENSORS, c_char_p]),
    "autoparPruneProgram": (
        c_void_p,
        [c_char_p, c_size_t, c_char_p, POINTER(c_char_p), c_size_t, POINTER(c_char_p), c_size_t],
    ),
    "autoparReadStrategy": (c_void_p, [c_char_p]),
    "autoparReadFleetStrategy": (c_void_p, [c_char_p, ctypes.c_int64]),
    "autoparStrategyToJson": (c_void_p, [c_char_p, c_char_p]),
    "autoparCompile": (c_void_p, _REQUEST),
    "autoparPlan": (c_void_p, _REQUEST),
    "autoparExplain": (c_void_p, _REQUEST),
    "autoparVerify": (c_void_p, [*_REQUEST, c_char_p, *_TENSORS, *_TENSORS]),
    "autoparCompilationError": (c_char_p, [c_void_p]),
    "autoparCompilationOutput": (c_void_p, [c_void_p, POINTER(c_size_t)]),
    "autoparCompilationReport": (c_char_p, [c_void_p]),
    "autoparCompilationWeights": (POINTER(dlpack.NamedTensor), [c_void_p, POINTER(c_size_t)]),
    "autoparCompilationDestroy": (None, [c_void_p]),
}
_library = on_demand("autopar_compiler", _SIGNATURES)


def _output(compilation: int) -> bytes:
    if (error := _library().autoparCompilationError(compilation)) is not None:
        raise Error(decode(error).rstrip())
    size = c_size_t()
    start = _library().autoparCompilationOutput(compilation, byref(size))
    return ctypes.string_at(start, size.value)


def _take(compilation: int) -> bytes:
    try:
        return _output(compilation)
    finally:
        _library().autoparCompilationDestroy(compilation)


def _run(name: str, start: Callable[[], int]) -> bytes:
    return run_interruptibly(name, lambda: _take(start()))


def parse_program(program: bytes, origin: str) -> bytes:
    """Verifies MLIR text or bytecode, and returns its text."""
    return _take(_library().autoparParseProgram(program, len(program), encode(origin)))


Format = Literal["Onnx", "Paddle"]


class Imported(NamedTuple):
    program: bytes
    report: str
    weights: dict[str, Any]


def import_model(
    format: Format, path: str, options: str, *, copy: bool = False, save: str | None = None
) -> Imported:
    """The weights are copied out only with `copy`, and written as safetensors only with `save`."""
    library = _library()
    target = None if save is None else encode(save)
    compilation = getattr(library, f"autoparImport{format}")(encode(path), encode(options), target)
    try:
        program, weights = _output(compilation), {}
        for entry in listed(library.autoparCompilationWeights, compilation) if copy else ():
            tensor = entry.tensor
            own = dlpack.empty(tensor.shape[: tensor.ndim], dlpack.type_name(tensor.dtype))
            ctypes.memmove(own.data_ptr(), tensor.data, own.nbytes)
            weights[decode(entry.name)] = own
        return Imported(program, decode(library.autoparCompilationReport(compilation)), weights)
    finally:
        library.autoparCompilationDestroy(compilation)


def export_paddle(path: str, weights: dlpack.NamedTensors, target: str) -> None:
    _take(
        _library().autoparExportPaddle(encode(path), weights.array, weights.count, encode(target))
    )


def prune_program(
    program: bytes, origin: str, outputs: Sequence[str], inputs: Sequence[str]
) -> bytes:
    """Returns the inference program's text."""

    def array(names: Sequence[str]) -> tuple[ctypes.Array[c_char_p], int]:
        return (c_char_p * len(names))(*map(encode, names)), len(names)

    return _take(
        _library().autoparPruneProgram(
            program, len(program), encode(origin), *array(outputs), *array(inputs)
        )
    )


def _take_strategy(compilation: int) -> tuple[bytes, list[str]]:
    report = decode(_library().autoparCompilationReport(compilation))
    return _take(compilation), json.loads(report)["warnings"]


def read_strategy(path: bytes) -> tuple[bytes, list[str]]:
    """Returns the text of a strategy's file in UTF-8, and the warnings about it."""
    return _take_strategy(_library().autoparReadStrategy(path))


def read_fleet_strategy(path: bytes, num_ranks: int) -> tuple[bytes, list[str]]:
    return _take_strategy(_library().autoparReadFleetStrategy(path, num_ranks))


def strategy_to_json(text: bytes, origin: str) -> bytes:
    return _take(_library().autoparStrategyToJson(text, encode(origin)))


class Request(NamedTuple):
    """A program and a strategy, each with its name for errors."""

    program: bytes
    size: int
    origin: bytes
    strategy: bytes
    strategy_origin: bytes


def compile(request: Request) -> tuple[bytes, str]:
    """Returns the executable's file and the report."""

    def work() -> tuple[bytes, str]:
        compilation = _library().autoparCompile(*request)
        report = decode(_library().autoparCompilationReport(compilation))
        return _take(compilation), report

    return run_interruptibly("compile", work)


def plan(request: Request) -> bytes:
    return _run("plan", lambda: _library().autoparPlan(*request))


def explain(request: Request) -> bytes:
    return _run("explain", lambda: _library().autoparExplain(*request))


def verify(
    request: Request,
    weights_path: bytes | None,
    weights: dlpack.NamedTensors | None,
    batch: dlpack.NamedTensors | None,
) -> bytes:
    def unpack(tensors: dlpack.NamedTensors | None) -> tuple[Any, int]:
        return (None, 0) if tensors is None else (tensors.array, tensors.count)

    return _run(
        "verify",
        lambda: _library().autoparVerify(*request, weights_path, *unpack(weights), *unpack(batch)),
    )
