"""Batches that are on their way to the ranks before their step begins."""

import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ._native import dlpack
from ._native.runtime_api import BatchBuffer, Session
from .calls import Calls
from .errors import Error


class Prefetched:
    """A filled buffer, which returns to its pool when this object dies.

    Freeing it would wait for the GPU, where an interrupted step may be waiting for a peer.
    """

    def __init__(self, pool: list[BatchBuffer], executable: int) -> None:
        self.pool, self.buffer, self.executable = pool, pool.pop(), executable
        weakref.finalize(self, pool.append, self.buffer)


class Loaded(Mapping[str, Any]):
    """A copy of a loader's batch, with what has been prepared for its step.

    That is only a guess, since the loop's body may change what the step runs. A step for which it
    does not hold starts anew from the values.
    """

    def __init__(self, inputs: Mapping[str, Any]) -> None:
        self.inputs = inputs
        self.padded: dict[str, Any] | None = None
        self.prefetched: Prefetched | None = None
        # What the caller's thread is to do while the step runs.
        self.meanwhile: Callable[[], None] | None = None

    def __getitem__(self, name: str) -> Any:
        return self.inputs[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.inputs)

    def __len__(self) -> int:
        return len(self.inputs)


class Buffers:
    """An engine's batch buffers."""

    def __init__(self, calls: Calls) -> None:
        self._calls, self._pool = calls, calls.require_open().free_buffers
        self._has_failed = False

    def reserve(self, num_executables: int) -> None:
        """Makes sure that one is free. It comes before a step, since allocating waits for one."""
        if self._has_failed or {x.num_executables for x in self._pool} == {num_executables}:
            return

        def renew(session: Session) -> str:
            self._pool[:] = [x for x in self._pool if x.num_executables == num_executables]
            try:
                if not self._pool:
                    self._pool.append(BatchBuffer(session, num_executables))
            except Error as error:
                return str(error)
            return ""

        if reason := self._calls.run_locally("making room for the next batch", renew):
            self._has_failed = True
            warnings.warn(f"batches are not prefetched: {reason}", RuntimeWarning, stacklevel=2)

    def fill(
        self, tensors: dlpack.NamedTensors, executable: int, *, is_sharded: bool
    ) -> Prefetched | None:
        """It runs in the caller's thread, also during a step. Returns None if no buffer is free."""
        try:
            prefetched = Prefetched(self._pool, executable)
        except IndexError:
            return None
        prefetched.buffer.fill(tensors, executable, is_sharded=is_sharded)
        return prefetched

    def find(self, batch: Loaded | None, executable: int) -> Prefetched | None:
        """What has been prefetched of a batch, if it is for this engine and executable."""
        found = batch.prefetched if batch is not None else None
        is_own = found and found.pool is self._pool and found.executable == executable
        return found if is_own else None
