"""A process's ranks with their executables and their state: what a trainer works with."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from . import batches, checkpoints, local_batches
from ._native import checkpoint_api, dlpack, torchrun
from ._native.runtime_api import Executable, Request, Session
from .calls import Calls, failing_together
from .compiler import Compiled, get_targets
from .errors import Error, describe_type
from .prefetch import Buffers, Loaded, Prefetched

if TYPE_CHECKING:
    import torch

# The argument with which a step ends a gradient accumulation.
UPDATE_NOW = "update_now"


class Placement(NamedTuple):
    """Where the ranks run, and how they reach each other."""

    transport: str | None
    timeout: float | None
    gpu: int | None

    @staticmethod
    def checked(transport: object, timeout: object, gpu: object) -> Placement:
        if not isinstance(transport, str | None):
            raise Error(
                f"the transport is a name such as 'threads', not {describe_type(transport)}"
            )
        if not (timeout is None or (isinstance(timeout, int | float) and timeout > 0)):
            raise Error(f"timeout must be a positive number of seconds, not {timeout!r}")
        if not (gpu is None or (isinstance(gpu, int) and 0 <= gpu < 2**31)):
            raise Error(f"gpu must be a GPU's ordinal, such as 0, not {gpu!r}")
        return Placement(transport, timeout, gpu)


class Engine:
    def __init__(
        self,
        compiled: Sequence[Compiled],
        placement: Placement,
        weights: dlpack.NamedTensors | Path | None,
    ) -> None:
        """Without `weights` the state is zero, for `fill` or a checkpoint to set."""
        executables = [Executable(bytes(each), each.origin) for each in compiled]
        self.executables: list[Executable] = []
        self.inputs: set[str] = set()
        self._sensitive: set[str] = set()
        for each in executables:
            self._note(each)
        # By its first name, each tensor of the state.
        self.state = {info.names[0]: info for info in executables[0].state}
        self.report = compiled[0].report()
        self.strategy: dict[str, Any] = self.report["strategy"]
        transport, timeout, gpu = placement
        torchrun.serve_store_if_needed(self.report["world_size"], transport)
        self.calls = Calls(
            lambda: Session(executables, transport or "", timeout, weights, gpu),
            self.report["world_size"],
            is_for_gpu="cuda" in get_targets(self.strategy),
        )
        self._buffers = Buffers(self.calls)
        checkpoints.warn_of_unused_weights(self.calls.require_open())

    def _note(self, executable: Executable) -> None:
        self.executables.append(executable)
        self.inputs |= {n for info in executable.inputs for n in info.names if info.role == "batch"}
        self._sensitive.update(json.loads(executable.report).get("sensitive_to", ()))

    def add(self, compiled: Compiled) -> int:
        """Returns the executable's index."""
        executable = Executable(bytes(compiled), compiled.origin)

        def add(session: Session) -> int:
            index = session.add(executable)
            self._note(executable)
            return index

        return self.calls.run("compiling for another batch", add)

    def run(
        self,
        name: str,
        batch: Mapping[str, Any],
        executable: int,
        arguments: Mapping[str, float],
        lr: float | None = None,
        *,
        is_local: bool = False,
        loaded: Loaded | None = None,
    ) -> dict[str, Any]:
        """Runs "step" or "evaluate". With `executable` -1, the batch's shapes choose it. `loaded`
        is what `batch` was made from, if it comes from `steps`."""
        meanwhile = loaded.meanwhile if loaded is not None else None
        if meanwhile:
            self._buffers.reserve(len(self.executables))
        if prefetched := self._buffers.find(loaded, executable):
            source: Prefetched | dlpack.NamedTensors = prefetched
        else:
            with self.preparing(name):
                source = self._to_own_tensors(batch, executable, is_local)

        def run(session: Session) -> dict[str, Any]:
            # A step that outlives its caller keeps its buffer out of the pool, through `source`.
            given = source.buffer if isinstance(source, Prefetched) else source
            return session.run(Request(name == "step", given, is_local, executable, arguments, lr))

        return self.calls.run_on_batch(name, run, meanwhile)

    def prefetch(
        self, batch: Mapping[str, Any], executable: int, *, is_local: bool
    ) -> Prefetched | None:
        """Sends a batch to this process's ranks, for a later `run` with the same arguments."""
        tensors = self._to_own_tensors(batch, executable, is_local)
        return self._buffers.fill(tensors, executable, is_sharded=is_local)

    def _to_own_tensors(
        self, batch: Mapping[str, Any], executable: int, is_local: bool
    ) -> dlpack.NamedTensors:
        if is_local:
            batch = local_batches.shards(self.executables[executable], self.calls.ranks[0], batch)
        return self.to_tensors(batch)

    def to_tensors(self, batch: Mapping[str, Any]) -> dlpack.NamedTensors:
        return batches.to_tensors(batch, self.inputs, self._sensitive)

    @contextlib.contextmanager
    def preparing(self, name: str) -> Iterator[None]:
        """The caller's thread prepares a batch, since the tensors are exported from its stream."""
        self.calls.require_open()
        try:
            yield
        except Error as error:
            # Any other exception may come from a signal handler, and says nothing about the batch.
            reason = str(error)
            with contextlib.suppress(Error):
                self.calls.run_on_batch(name, lambda session: session.refuse_batch(reason))
            raise

    def gather(self, purpose: str, value: Any) -> list[Any]:
        """The value of each process. JSON must be able to hold it."""
        if not self.calls.has_peers:
            return [value]
        text = json.dumps(value)
        texts = self.calls.run(
            purpose, lambda session: checkpoint_api.gather(session, purpose, text)
        )
        return list(map(json.loads, texts))

    def together(self, purpose: str) -> contextlib.AbstractContextManager[None]:
        return failing_together(self.calls.ranks[0], lambda text: self.gather(purpose, text))

    @contextlib.contextmanager
    def closed_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.calls.close()
            raise

    def fill(self, names: Collection[str], make: Callable[[str], Any]) -> None:
        """Sets state, from one full tensor at a time. A process makes only those that it holds."""
        if not names:
            return
        with self.together("setting the state"):
            for name in names:
                self._set(name, make)
        if any(self.state[name].role not in ("optimizer", "counter") for name in names):
            self.calls.run("comparing the weights", Session.accept_state)

    def _set(self, name: str, make: Callable[[str], Any]) -> None:
        if self.calls.run_locally("reading the state", lambda session: session.holds_state(name)):
            value = dlpack.Borrowed(make(name), f"'{name}'")
            self.calls.run_locally("setting the state", lambda own: own.set_state(name, value))

    def copy(self, purpose: str, names: Sequence[str]) -> list[torch.Tensor]:
        """Full copies of state tensors, all from between the same two steps."""

        def copy(session: Session) -> list[torch.Tensor]:
            copies = [dlpack.empty(self.state[x].shape, self.state[x].dtype) for x in names]
            for name, tensor in zip(names, copies, strict=True):
                session.copy_state(name, tensor)
            return copies

        return self.calls.run(purpose, copy)

    def fetch(self, name: str) -> torch.Tensor:
        return self.copy(f"gathering '{name}'", [name])[0]
