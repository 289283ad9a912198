"""Runs a compiled program on all of its ranks."""

from __future__ import annotations

import functools
import importlib.util
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypedDict

from . import checkpoints, files, local_batches
from ._native import dlpack, runtime_api
from .compiler import Compiled
from .engine import UPDATE_NOW, Engine, Placement
from .errors import Error, describe_type
from .prefetch import Loaded
from .program import as_names
from .row_split import RowSplit
from .steps import Steps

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
        *,
        batches: str = "global",
    ) -> None:
        """`compiled` may be a list with one executable for each batch shape. They share the state.

        `weights` maps names to DLPack tensors, or is the path of a safetensors file or of a
        Hugging Face folder. It is copied.

        The transport is "threads", "mpi" or "gloo" on CPUs, and "nccl" on GPUs. With the last three
        this process is one rank, and all processes make the same calls. By default the processes
        that a launcher such as mpirun has started join, and one process runs all ranks. `gpu` is
        the ordinal of its GPU; by default the ranks of a node take theirs in order, or as Paddle's
        launcher says. A job of both CPUs and GPUs takes the transports of CPUs, and its CPU ranks
        pass over `gpu`.

        A rank that waits for a peer for `timeout` seconds stops the job; the default is
        AUTOPAR_TIMEOUT, or else 30 minutes.

        With `batches="local"`, each process passes only its own rows of a batch.
        """
        shapes, placement = _as_list(compiled), Placement.checked(transport, timeout, gpu)
        self._is_local = local_batches.is_local(batches)
        for each in shapes if self._is_local else ():
            strategy = each.report()["strategy"]
            RowSplit.of(strategy).check_micro_batches(strategy["micro_batches"])
        if isinstance(weights, str | PathLike):
            self._own_engine = _start_from_path(shapes, placement, files.as_path(weights))
        else:
            self._own_engine = Engine(
                shapes, placement, dlpack.NamedTensors(weights, "the weights")
            )

    @property
    def _engine(self) -> Engine:
        return self._own_engine

    @property
    def ranks(self) -> list[int]:
        """The ranks that run in this process: all of them on threads, and otherwise one."""
        return list(self._engine.calls.ranks)

    @property
    def data_rank(self) -> int:
        """Which part of each batch this process passes under `batches="local"`."""
        return self._data_place()[0]

    @property
    def data_size(self) -> int:
        """The number of those parts: `num_replicas` for a `DistributedSampler`."""
        return self._data_place()[1]

    @functools.cached_property
    def _rows(self) -> RowSplit:
        return RowSplit.of(self._engine.strategy)

    def _data_place(self) -> tuple[int, int]:
        if not self._is_local or not self._engine.calls.has_peers:
            return 0, 1
        return local_batches.find_place(self._engine.strategy["mesh"], self.ranks[0])

    def __reduce__(self) -> NoReturn:
        raise Error(
            "a Trainer owns threads and memory, and can be neither copied nor pickled; use its "
            "state_dict(), or save() and load() into another"
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def step(
        self,
        batch: Mapping[str, Any],
        lr: float | None = None,
        *,
        outputs: Sequence[str] = (),
        update: bool = False,
    ) -> dict[str, Any]:
        """Trains on one batch; `lr` replaces the strategy's learning rate for this step.

        Returns `loss`, the model's other scalars and, on the steps where they apply, `grad_norm`,
        `loss_scale` and `skipped`. Scalars are Python numbers. `outputs` names tensors that must be
        among them. With `update`, the step ends a gradient accumulation, however short that is.
        """
        with self._engine.preparing("step"):
            rate = None if lr is None else _learning_rate(lr)
            merges = self._engine.strategy.get("gradient_merge", {}).get("k_steps", 1) > 1
            arguments = {UPDATE_NOW: 1.0} if update and merges else {}
        return self._run("step", batch, outputs, arguments, rate)

    def steps(self, loader: Iterable[Mapping[str, Any]]) -> Iterator[dict[str, Any]]:
        """Trains on each batch in turn, and yields what `step` returns.

        While a step runs, this thread takes the next batch from the loader and sends it to the
        ranks. So in the loop's body the loader is one batch ahead, but no step is.
        """
        return Steps(self.step, self._prefetch, loader)

    def _prefetch(self, batch: Loaded) -> None:
        engine = self._engine
        if not self._is_local or not engine.calls.has_peers:
            batch.prefetched = engine.prefetch(batch, -1, is_local=False)
        elif guess := local_batches.guess_executable(engine, batch, self._rows, self.data_rank):
            batch.prefetched = engine.prefetch(guess[1], guess[0], is_local=True)

    def evaluate(self, batch: Mapping[str, Any], *, outputs: Sequence[str] = ()) -> dict[str, Any]:
        """Runs forward only, with dropout off, and leaves the state as it is."""
        return self._run("evaluate", batch, outputs, {}, None)

    def _run(
        self,
        name: str,
        batch: Mapping[str, Any],
        outputs: Sequence[str],
        arguments: Mapping[str, float],
        lr: float | None,
    ) -> dict[str, Any]:
        engine, executable = self._engine, -1
        loaded = batch if isinstance(batch, Loaded) else None
        with engine.preparing(name):
            for output in as_names(outputs, "outputs"):
                if not all(each.has_output(output) for each in engine.executables):
                    raise Error(
                        f"the program returns no '{output}': ask for it with "
                        f"from_torch(..., outputs={[output]})"
                    )
        if self._is_local and engine.calls.has_peers:
            executable, batch = local_batches.choose_executable(engine, batch)
        return engine.run(
            name, batch, executable, arguments, lr, is_local=executable >= 0, loaded=loaded
        )

    def state_dict(self) -> dict[str, torch.Tensor]:
        """A copy of the full parameters and buffers. The names of a tied one share a tensor."""
        engine = self._engine
        infos = [x for x in engine.state.values() if x.role in ("parameter", "buffer")]
        copies = engine.copy("state_dict", [info.names[0] for info in infos])
        return {name: copy for info, copy in zip(infos, copies, strict=True) for name in info.names}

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
        return self._engine.calls.run(
            "save",
            lambda session: checkpoints.save(session, dir, status, keep_last, background),
            saves=True,
        )

    def wait_for_save(self) -> int | None:
        """Returns the number of the background save once it is durable; None if there is none."""
        return self._engine.calls.run("wait_for_save", checkpoints.wait_for_save)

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
        return self._engine.calls.run(
            "load", lambda session: checkpoints.load(session, dir, number, ignore_empty, partial)
        )

    def save_weights(self, path: files.StrPath) -> None:
        """Writes the full weights as a safetensors file, or as a folder's model.safetensors."""
        self._engine.calls.run(
            "save_weights", lambda session: checkpoints.save_weights(session, path), saves=True
        )

    def timings(self) -> Timings:
        """Where the time of the last successful `step` went.

        A rank ran for `seconds`, of which it waited for others for `blocked_seconds`. It was idle
        for the rest of `wall_seconds` too.
        """
        wall, ranks = self._engine.calls.run_locally("timings", runtime_api.Session.timings)
        return Timings(
            wall_seconds=wall,
            ranks=[RankTiming(seconds=r.seconds, blocked_seconds=r.blocked_seconds) for r in ranks],
        )

    def close(self) -> None:
        """Waits for a background save, and frees the ranks. Closing again does nothing."""
        checkpoints.close(self._engine.calls)


def _start_from_path(compiled: list[Compiled], placement: Placement, path: Path) -> Engine:
    """Where a Hugging Face folder differs from its model, transformers says how."""
    try:
        return Engine(compiled, placement, path)
    except Error as error:
        folder = path if path.is_dir() else path.parent
        is_known = (folder / "config.json").is_file() and importlib.util.find_spec("transformers")
        if str(path) not in str(error) or not is_known:
            raise
        from .weights import open_for_state

        engine = Engine(compiled, placement, None)
        infos = [x for x in engine.state.values() if x.role in ("parameter", "buffer", "constant")]
        with engine.closed_on_failure():
            with engine.together("opening the weights"):
                values = open_for_state(path, [info[:3] for info in infos])
                if values is None:
                    raise
            engine.fill([info.names[0] for info in infos], values.__getitem__)
        return engine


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
