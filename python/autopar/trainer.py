"""Runs a compiled program on all of its ranks."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypedDict

from . import batches, checkpoints, files
from ._native import dlpack, runtime_api, torchrun
from .calls import Calls
from .compiler import Compiled
from .errors import Error, describe_type

if TYPE_CHECKING:
    import torch


class RankTiming(TypedDict):
    seconds: float
    blocked_seconds: float


class Timings(TypedDict):
    wall_seconds: float
    ranks: list[RankTiming]


class Trainer:
    """Holds every rank's share of the state. A refused call leaves that state as it was.

    Calls take turns, also those from a signal handler. Ctrl-C drops a step or lets it finish, and
    never leaves it half done; a note on the exception says which.
    """

    def __init__(
        self,
        compiled: Compiled | Sequence[Compiled],
        weights: Mapping[str, Any] | files.StrPath,
        transport: str | None = None,
        timeout: float | None = None,
        gpu: int | None = None,
    ) -> None:
        """`compiled` may be a list with one executable for each batch shape. They share the state.

        `weights` maps names to DLPack tensors, or is the path of a safetensors file or of a
        Hugging Face folder. It is copied.

        The transport is "threads", "mpi" or "gloo" on CPUs, and "nccl" on GPUs. With the last three
        this process is one rank, and all processes make the same calls. By default the processes
        that mpirun, srun or torchrun has started join, and one process runs all ranks. `gpu` is the
        ordinal of its GPU; by default the ranks of a node take theirs in order.

        A rank that waits for a peer for `timeout` seconds stops the job; the default is
        AUTOPAR_TIMEOUT, or else 30 minutes.
        """
        shapes = _as_list(compiled)
        if not isinstance(transport, str | None):
            raise Error(
                f"the transport is a name such as 'threads', not {describe_type(transport)}"
            )
        if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
            raise Error(f"timeout must be a positive number of seconds, not {timeout!r}")
        if gpu is not None and not (isinstance(gpu, int) and 0 <= gpu < 2**31):
            raise Error(f"gpu must be a GPU's ordinal, such as 0, not {gpu!r}")
        executables = [runtime_api.Executable(bytes(each), each.origin) for each in shapes]
        source = (
            files.as_path(weights)
            if isinstance(weights, str | PathLike)
            else dlpack.NamedTensors(weights, "the weights")
        )
        self._state = executables[0].saved_state
        self._inputs = {name for each in executables for name in each.batch_names}
        reports = [each.report() for each in shapes]
        self._sensitive = {name for each in reports for name in each.get("sensitive_to", ())}
        report = reports[0]
        torchrun.serve_store_if_needed(report["world_size"], transport)
        self._calls = Calls(
            lambda: runtime_api.Session(executables, transport or "", timeout, source, gpu),
            report["world_size"],
            is_for_gpu=report["strategy"].get("target") == "cuda",
        )
        checkpoints.warn_of_unused_weights(self._calls.require_open())

    @property
    def ranks(self) -> list[int]:
        """The ranks that run in this process: all of them on threads, and otherwise one."""
        return list(self._calls.ranks)

    def __reduce__(self) -> NoReturn:
        raise Error(
            "a Trainer owns threads and memory, and can be neither copied nor pickled; use its "
            "state_dict(), or save() and load() into another"
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def step(self, batch: Mapping[str, Any], lr: float | None = None) -> dict[str, Any]:
        """Trains on one global batch; `lr` replaces the strategy's learning rate for this step.

        Returns `loss` and, on the steps where they apply, `grad_norm`, `loss_scale` and `skipped`.
        Scalars are Python numbers.
        """
        with self._preparing_batch("step"):
            rate = None if lr is None else _learning_rate(lr)
            tensors = batches.to_tensors(batch, self._inputs, self._sensitive)
        return self._calls.run_on_batch("step", lambda session: session.step(tensors, rate))

    def evaluate(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """Runs forward only, with dropout off, and leaves the state as it is."""
        with self._preparing_batch("evaluate"):
            tensors = batches.to_tensors(batch, self._inputs, self._sensitive)
        return self._calls.run_on_batch("evaluate", lambda session: session.evaluate(tensors))

    def state_dict(self) -> dict[str, torch.Tensor]:
        """A copy of the full parameters and buffers. The names of a tied one share a tensor."""

        def copy(session: runtime_api.Session) -> dict[str, torch.Tensor]:
            state: dict[str, torch.Tensor] = {}
            for info in self._state:
                tensor = dlpack.empty(info.shape, info.dtype)
                session.copy_state(info.names[0], tensor)
                state.update(dict.fromkeys(info.names, tensor))
            return state

        return self._calls.run("state_dict", copy)

    def save(
        self,
        dir: files.StrPath,
        status: Any = None,
        keep_last: int | None = None,
        *,
        background: bool = False,
    ) -> int:
        """Writes all state as the next checkpoint in a folder or fsspec URL; returns its number.

        `status` is anything that JSON can hold, such as the position in the data. With
        `keep_last`, older checkpoints are removed once this one is durable.

        With `background`, it returns once the state is copied to host memory. The next `save`,
        `load`, `wait_for_save` or `close` waits for the checkpoint, and raises its failure.
        """
        return self._calls.run(
            "save",
            lambda session: checkpoints.save(session, dir, status, keep_last, background),
            saves=True,
        )

    def wait_for_save(self) -> int | None:
        """Returns the number of the background save once it is durable; None if there is none."""
        return self._calls.run("wait_for_save", checkpoints.wait_for_save)

    def load(
        self,
        dir: files.StrPath,
        number: int | None = None,
        ignore_empty: bool = False,
        *,
        partial: bool = False,
    ) -> checkpoints.Checkpoint | None:
        """Resumes from a checkpoint of any strategy, by default the newest.

        With `ignore_empty`, finding none gives None. With `partial`, state that only the
        checkpoint or only the program has is no error.
        """
        return self._calls.run(
            "load", lambda session: checkpoints.load(session, dir, number, ignore_empty, partial)
        )

    def save_weights(self, path: files.StrPath) -> None:
        """Writes the full weights as a safetensors file, or as a folder's model.safetensors."""
        self._calls.run(
            "save_weights", lambda session: checkpoints.save_weights(session, path), saves=True
        )

    def timings(self) -> Timings:
        """Where the time of the last successful `step` went.

        A rank ran for `seconds`, of which it waited for others for `blocked_seconds`. It was idle
        for the rest of `wall_seconds` too.
        """
        wall, ranks = self._calls.run_locally("timings", runtime_api.Session.timings)
        return Timings(
            wall_seconds=wall,
            ranks=[RankTiming(seconds=r.seconds, blocked_seconds=r.blocked_seconds) for r in ranks],
        )

    def close(self) -> None:
        """Waits for a background save, and frees the ranks. Closing again does nothing."""
        checkpoints.close(self._calls)

    @contextlib.contextmanager
    def _preparing_batch(self, name: str) -> Iterator[None]:
        """The caller's thread prepares a batch, since the tensors are exported from its stream."""
        self._calls.require_open()
        try:
            yield
        except Error as error:
            # Any other exception may come from a signal handler, and says nothing about the batch.
            reason = str(error)
            with contextlib.suppress(Error):
                self._calls.run_on_batch(name, lambda session: session.refuse_batch(reason))
            raise


def _as_list(compiled: Compiled | Sequence[Compiled]) -> list[Compiled]:
    shapes: list[Any] = list(compiled) if isinstance(compiled, list | tuple) else [compiled]
    if not shapes:
        raise Error("Trainer needs an executable, but the list is empty")
    for each in shapes:
        if not isinstance(each, Compiled):
            raise Error(
                f"Trainer takes what compile or load_executable returns, not {describe_type(each)}"
            )
    return shapes


def _learning_rate(lr: Any) -> float:
    try:
        rate = float(lr)
    except (TypeError, ValueError, RuntimeError):
        rate = math.nan
    if isinstance(lr, str) or not 0 <= rate < math.inf:
        raise Error(f"lr must be a finite number that is not negative, not {lr!r}")
    return rate
