"""autopar-c/Runtime.h."""

import ctypes
import os
import weakref
from collections.abc import Callable, Mapping, Sequence
from ctypes import POINTER, byref, c_char_p, c_double, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from ..errors import Error
from . import dlpack
from .library import Signature, decode, encode, listed, on_demand

_ROLES = ("", "batch", "argument", "parameter", "buffer", "constant", "optimizer", "counter")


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


class _Interval(ctypes.Structure):
    _fields_ = (("begin", c_int64), ("end", c_int64))


class _Argument(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("value", c_double))


_NEW = POINTER(c_void_p)
_TENSORS = POINTER(dlpack.NamedTensor)


class _Call(ctypes.Structure):
    _fields_ = (
        ("trains", c_int),
        ("is_sharded", c_int),
        ("executable", c_int),
        ("tensors", _TENSORS),
        ("num_tensors", c_size_t),
        ("arguments", POINTER(_Argument)),
        ("num_arguments", c_size_t),
        ("learning_rate", POINTER(c_double)),
    )


_SIGNATURES: dict[str, Signature] = {
    "autoparLastError": (c_char_p, []),
    "autoparExecutableParse": (c_int, [c_char_p, c_size_t, c_char_p, _NEW]),
    "autoparExecutableDestroy": (None, [c_void_p]),
    "autoparExecutableReport": (c_char_p, [c_void_p]),
    "autoparExecutableState": (POINTER(_TensorInfo), [c_void_p, POINTER(c_size_t)]),
    "autoparExecutableInputs": (POINTER(_TensorInfo), [c_void_p, POINTER(c_size_t)]),
    "autoparExecutableInputShard": (
        c_int,
        [c_void_p, c_size_t, c_int, c_size_t, POINTER(_Interval), c_size_t, POINTER(c_size_t)],
    ),
    "autoparExecutableHasOutput": (c_int, [c_void_p, c_char_p]),
    "autoparLauncherProcesses": (c_int, [POINTER(c_int)]),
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
    "autoparTrainerCreateEmpty": (c_int, [c_void_p, c_size_t, c_void_p, _NEW]),
    "autoparTrainerAddExecutable": (c_int, [c_void_p, c_void_p, POINTER(c_int)]),
    "autoparTrainerHoldsState": (c_int, [c_void_p, c_char_p, POINTER(c_int)]),
    "autoparTrainerSetState": (c_int, [c_void_p, c_char_p, POINTER(dlpack.Tensor)]),
    "autoparTrainerAcceptState": (c_int, [c_void_p]),
    "autoparTrainerRun": (c_int, [c_void_p, POINTER(_Call), c_void_p]),
    "autoparBatchBufferCreate": (c_int, [c_void_p, _NEW]),
    "autoparBatchBufferDestroy": (None, [c_void_p]),
    "autoparBatchBufferFill": (c_int, [c_void_p, _TENSORS, c_size_t, c_int, c_int]),
    "autoparTrainerRunBuffer": (c_int, [c_void_p, POINTER(_Call), c_void_p, c_void_p]),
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


def count_processes() -> int:
    """The processes that a launcher has started, or 1."""
    count = c_int()
    check(_library().autoparLauncherProcesses(byref(count)))
    return count.value


class TensorInfo(NamedTuple):
    names: list[str]
    dtype: str
    shape: list[int]
    role: str


def _tensors(function: Any, executable: c_void_p) -> list[TensorInfo]:
    return [
        TensorInfo(
            [decode(name) for name in info.names[: info.num_names]],
            dlpack.type_name(info.dtype),
            info.shape[: info.rank],
            _ROLES[info.role],
        )
        for info in listed(function, executable)
    ]


class BatchBuffer:
    """An `AutoparBatchBuffer`. Any thread may fill it, also while its session runs a call."""

    def __init__(self, session: "Session", num_executables: int) -> None:
        api = _library()
        self.handle = Handle(
            api.autoparBatchBufferCreate, api.autoparBatchBufferDestroy, session.pointer
        )
        # It takes no batch of an executable that the session gets later.
        self.num_executables = num_executables

    def fill(self, tensors: dlpack.NamedTensors, executable: int, *, is_sharded: bool) -> None:
        fill = _library().autoparBatchBufferFill
        check(fill(self.handle.pointer, tensors.array, tensors.count, is_sharded, executable))


class Request(NamedTuple):
    """A step or an evaluation."""

    trains: bool
    batch: dlpack.NamedTensors | BatchBuffer
    is_sharded: bool = False
    # With -1, the batch's shapes choose it.
    executable: int = -1
    arguments: Mapping[str, float] = {}
    lr: float | None = None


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
        self.inputs = _tensors(api.autoparExecutableInputs, self.handle.pointer)
        self.state = _tensors(api.autoparExecutableState, self.handle.pointer)

    def has_output(self, name: str) -> bool:
        return bool(_library().autoparExecutableHasOutput(self.handle.pointer, encode(name)))

    def input_shard(self, index: int, rank: int, dim: int) -> list[range]:
        """The indices along a dimension of an input that a rank needs."""
        find, count = _library().autoparExecutableInputShard, c_size_t()
        check(find(self.handle.pointer, index, rank, dim, None, 0, byref(count)))
        found = (_Interval * count.value)()
        check(find(self.handle.pointer, index, rank, dim, found, len(found), byref(count)))
        return [range(each.begin, each.end) for each in found]


class Session:
    """An `AutoparTrainer` and the buffer of its outputs. Calls must take turns."""

    def __init__(
        self,
        executables: Sequence[Executable],
        transport: str,
        timeout: float | None,
        weights: dlpack.NamedTensors | Path | None,
        gpu: int | None,
    ) -> None:
        api = _library()
        source: tuple[object, ...]
        if weights is None:
            create, source = api.autoparTrainerCreateEmpty, ()
        elif isinstance(weights, Path):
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
        self.free_buffers: list[BatchBuffer] = []

    @property
    def pointer(self) -> c_void_p:
        return self._trainer.pointer

    @property
    def is_open(self) -> bool:
        return self._trainer.close.alive

    def add(self, executable: Executable) -> int:
        index, add = c_int(), _library().autoparTrainerAddExecutable
        check(add(self.pointer, executable.handle.pointer, byref(index)))
        return index.value

    def run(self, request: Request) -> dict[str, Any]:
        given = [_Argument(encode(name), value) for name, value in request.arguments.items()]
        call = _Call(
            trains=request.trains,
            executable=request.executable,
            arguments=(_Argument * len(given))(*given),
            num_arguments=len(given),
            learning_rate=None if request.lr is None else ctypes.pointer(c_double(request.lr)),
        )
        api, batch, results = _library(), request.batch, self._outputs.pointer
        if isinstance(batch, BatchBuffer):
            buffer = batch.handle.pointer
            check(api.autoparTrainerRunBuffer(self.pointer, byref(call), buffer, results))
        else:
            call.tensors, call.num_tensors = batch.array, batch.count
            call.is_sharded = request.is_sharded
            check(api.autoparTrainerRun(self.pointer, byref(call), results))
        outputs = listed(_library().autoparOutputsTensors, self._outputs.pointer)
        return {decode(item.name): dlpack.copy_out(item.tensor) for item in outputs}

    def holds_state(self, name: str) -> bool:
        holds = c_int()
        check(_library().autoparTrainerHoldsState(self.pointer, encode(name), byref(holds)))
        return bool(holds)

    def set_state(self, name: str, value: dlpack.Borrowed) -> None:
        check(_library().autoparTrainerSetState(self.pointer, encode(name), byref(value.tensor)))

    def accept_state(self) -> None:
        check(_library().autoparTrainerAcceptState(self.pointer))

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
        self.free_buffers.clear()
        self._outputs.close()
