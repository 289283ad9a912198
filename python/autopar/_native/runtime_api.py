"""autopar-c/Runtime.h."""

import ctypes
import os
import weakref
from collections.abc import Callable, Sequence
from ctypes import POINTER, byref, c_char_p, c_double, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from ..errors import Error
from . import dlpack
from .library import Signature, decode, encode, listed, on_demand

_ROLE_BATCH, _ROLE_PARAMETER, _ROLE_BUFFER = 1, 3, 4


class _TensorInfo(ctypes.Structure):
    _fields_ = (
        ("names", POINTER(c_char_p)),
        ("num_names", c_size_t),
        ("role", c_int),
        ("dtype", dlpack.DataType),
        ("shape", POINTER(c_int64)),
        ("rank", c_size_t),
    )


class RankTiming(ctypes.Structure):
    _fields_ = (("seconds", c_double), ("blocked_seconds", c_double))


_NEW = POINTER(c_void_p)
_TENSORS = POINTER(dlpack.NamedTensor)
_SIGNATURES: dict[str, Signature] = {
    "autoparLastError": (c_char_p, []),
    "autoparExecutableParse": (c_int, [c_char_p, c_size_t, c_char_p, _NEW]),
    "autoparExecutableDestroy": (None, [c_void_p]),
    "autoparExecutableReport": (c_char_p, [c_void_p]),
    "autoparExecutableState": (POINTER(_TensorInfo), [c_void_p, POINTER(c_size_t)]),
    "autoparExecutableInputs": (POINTER(_TensorInfo), [c_void_p, POINTER(c_size_t)]),
    "autoparOutputsCreate": (c_int, [_NEW]),
    "autoparOutputsDestroy": (None, [c_void_p]),
    "autoparOutputsTensors": (_TENSORS, [c_void_p, POINTER(c_size_t)]),
    "autoparOptionsCreate": (c_int, [_NEW]),
    "autoparOptionsDestroy": (None, [c_void_p]),
    "autoparOptionsSetTransport": (c_int, [c_void_p, c_char_p]),
    "autoparOptionsSetTimeout": (c_int, [c_void_p, c_double]),
    "autoparOptionsSetGpu": (c_int, [c_void_p, c_int]),
    "autoparTrainerCreateForShapes": (
        c_int,
        [c_void_p, c_size_t, c_void_p, _TENSORS, c_size_t, _NEW],
    ),
    "autoparTrainerCreateForShapesFromFile": (
        c_int,
        [c_void_p, c_size_t, c_void_p, c_char_p, _NEW],
    ),
    "autoparTrainerRanks": (POINTER(c_int), [c_void_p, POINTER(c_size_t)]),
    "autoparTrainerDestroy": (None, [c_void_p]),
    "autoparTrainerStep": (c_int, [c_void_p, _TENSORS, c_size_t, POINTER(c_double), c_void_p]),
    "autoparTrainerEvaluate": (c_int, [c_void_p, _TENSORS, c_size_t, c_void_p]),
    "autoparTrainerRefuseBatch": (c_int, [c_void_p, c_char_p]),
    "autoparTrainerCopyState": (c_int, [c_void_p, c_char_p, POINTER(dlpack.Tensor)]),
    "autoparTrainerTimings": (c_int, [c_void_p, POINTER(c_double), POINTER(RankTiming), c_size_t]),
}
_library = on_demand("autopar_runtime", _SIGNATURES)


def check(status: int) -> None:
    if status != 0:
        raise Error(decode(_library().autoparLastError()))


def _destroy(destroy: Callable[[c_void_p], None], pointer: c_void_p, owner: int) -> None:
    # A forked child lacks the threads that a destructor waits for, and shares the connections.
    if os.getpid() == owner:
        destroy(pointer)


class Handle:
    """Owns a native object, which is destroyed by `close` or with this one."""

    def __init__(self, create: Any, destroy: Any, *arguments: object) -> None:
        self.pointer = c_void_p()
        check(create(*arguments, byref(self.pointer)))
        self.close = weakref.finalize(self, _destroy, destroy, self.pointer, os.getpid())
        # At exit a daemon thread may still be inside a call.
        self.close.atexit = False

    def __reduce__(self) -> NoReturn:
        raise Error("a native object can be neither copied nor pickled")


class StateTensor(NamedTuple):
    names: list[str]
    dtype: str
    shape: list[int]


class Executable:
    """A parsed and checked executable."""

    def __init__(self, contents: bytes, origin: str) -> None:
        api = _library()
        self.handle = Handle(
            api.autoparExecutableParse,
            api.autoparExecutableDestroy,
            contents,
            len(contents),
            encode(origin),
        )
        self.report = decode(api.autoparExecutableReport(self.handle.pointer))
        self.batch_names = {
            decode(name)
            for info in listed(api.autoparExecutableInputs, self.handle.pointer)
            for name in info.names[: info.num_names]
            if info.role == _ROLE_BATCH
        }
        # What belongs in a state dictionary.
        self.saved_state = [
            StateTensor(
                [decode(name) for name in info.names[: info.num_names]],
                dlpack.type_name(info.dtype),
                info.shape[: info.rank],
            )
            for info in listed(api.autoparExecutableState, self.handle.pointer)
            if info.role in (_ROLE_PARAMETER, _ROLE_BUFFER)
        ]


class Session:
    """An `AutoparTrainer` and the buffer of its outputs. Calls must take turns."""

    def __init__(
        self,
        executables: Sequence[Executable],
        transport: str,
        timeout: float | None,
        weights: dlpack.NamedTensors | Path,
        gpu: int | None,
    ) -> None:
        api = _library()
        source: tuple[object, ...]
        if isinstance(weights, Path):
            create, source = api.autoparTrainerCreateForShapesFromFile, (bytes(weights),)
        else:
            create, source = api.autoparTrainerCreateForShapes, (weights.array, weights.count)
        options = Handle(api.autoparOptionsCreate, api.autoparOptionsDestroy)
        check(api.autoparOptionsSetTransport(options.pointer, encode(transport)))
        if timeout is not None:
            check(api.autoparOptionsSetTimeout(options.pointer, timeout))
        if gpu is not None:
            check(api.autoparOptionsSetGpu(options.pointer, gpu))
        self._outputs = Handle(api.autoparOutputsCreate, api.autoparOutputsDestroy)
        pointers = (c_void_p * len(executables))(*(each.handle.pointer for each in executables))
        self._trainer = Handle(
            create, api.autoparTrainerDestroy, pointers, len(pointers), options.pointer, *source
        )
        self.ranks: list[int] = listed(api.autoparTrainerRanks, self.pointer)

    @property
    def pointer(self) -> c_void_p:
        return self._trainer.pointer

    @property
    def is_open(self) -> bool:
        return self._trainer.close.alive

    def step(self, batch: dlpack.NamedTensors, lr: float | None) -> dict[str, Any]:
        rate = None if lr is None else byref(c_double(lr))
        return self._run(_library().autoparTrainerStep, batch.array, batch.count, rate)

    def evaluate(self, batch: dlpack.NamedTensors) -> dict[str, Any]:
        return self._run(_library().autoparTrainerEvaluate, batch.array, batch.count)

    def refuse_batch(self, reason: str) -> None:
        """Shares a refusal with the other processes, which would pair their call with the next."""
        _library().autoparTrainerRefuseBatch(self.pointer, reason.encode(errors="replace"))

    def copy_state(self, name: str, target: object) -> None:
        borrowed = dlpack.Borrowed(target, f"the copy of '{name}'")
        check(
            _library().autoparTrainerCopyState(self.pointer, encode(name), byref(borrowed.tensor))
        )

    def timings(self) -> tuple[float, list[RankTiming]]:
        """The last step's wall time, and each rank's times."""
        wall, ranks = c_double(), (RankTiming * len(self.ranks))()
        check(_library().autoparTrainerTimings(self.pointer, byref(wall), ranks, len(ranks)))
        return wall.value, list(ranks)

    def close(self) -> None:
        self._trainer.close()
        self._outputs.close()

    def _run(self, entry: Any, *arguments: object) -> dict[str, Any]:
        check(entry(self.pointer, *arguments, self._outputs.pointer))
        outputs = listed(_library().autoparOutputsTensors, self._outputs.pointer)
        return {decode(item.name): dlpack.copy_out(item.tensor) for item in outputs}
