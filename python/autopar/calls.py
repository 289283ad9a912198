"""Puts a trainer's calls in one order, whichever threads, handlers and processes make them."""

import time
from collections.abc import Callable
from typing import TypeVar

from ._native import checkpoint_api, interrupt_api
from ._native.runtime_api import Session
from ._native.worker import Call, Worker
from .errors import Error

_Result = TypeVar("_Result")
_Work = Callable[[Session], _Result]

# How long a step gives way to the call of another process, and how often it asks again.
_PATIENCE_SECONDS, _RETRY_SECONDS = 5.0, 0.02
# What a process announces for `step` and `evaluate`, and once it will give way no longer.
_BATCH_CALL, _LAST_TRY = "", "!"


class _GivesWayError(Exception):
    def __str__(self) -> str:
        return "another process was making another call, so it has changed nothing"


class Calls:
    """Owns a session, which only its worker uses.

    A signal reaches the processes of a job at different moments, so one may be saving from its
    handler while another has begun the next step. Each call is therefore announced, and a step
    gives way for a while, in which its own process's handler makes that call too.
    """

    def __init__(self, create: Callable[[], Session], num_ranks: int, *, is_for_gpu: bool) -> None:
        self._worker = Worker()
        # One GPU is chosen by the context that is current in the caller's thread.
        session = (
            create()
            if is_for_gpu and num_ranks == 1
            else self._worker.run(Call("making the trainer", create, is_droppable=True))
        )
        self._session: Session | None = session
        self._aborting: list[None] = []
        self.ranks = tuple(session.ranks)
        self._has_peers = len(self.ranks) < num_ranks
        self._can_drop_steps = not self._has_peers and not is_for_gpu

    def require_open(self) -> Session:
        if self._worker.is_forked:
            raise Error(
                "the trainer belongs to the process that this one was forked from, and its threads "
                "are not copied; call it there, or make another trainer here"
            )
        if (session := self._session) is None:
            raise Error("the trainer is closed")
        return session

    def run_locally(self, name: str, work: _Work[_Result]) -> _Result:
        """For a call that changes nothing, and that other processes need not make."""
        return self._run(Call(name, lambda: work(self.require_open()), is_droppable=True))

    def run(self, name: str, work: _Work[_Result]) -> _Result:
        """For a call that runs to its end once all processes have come to it."""

        def announced() -> _Result:
            session = self._announce(name)
            call.must_finish = True
            return work(session)

        call = Call(name, announced, is_droppable=False)
        return self._run(call)

    def run_on_batch(self, name: str, work: _Work[_Result]) -> _Result:
        end: float | None = None

        def announced() -> _Result:
            is_last_try = end is not None and time.monotonic() > end
            return work(self._announce(_LAST_TRY if is_last_try else _BATCH_CALL))

        while True:
            try:
                return self._run(Call(name, announced, is_droppable=self._can_drop_steps))
            except _GivesWayError:
                end = end or time.monotonic() + _PATIENCE_SECONDS
            time.sleep(_RETRY_SECONDS)

    def close(self) -> None:
        if self._session is None or self._worker.is_forked:
            return

        def free() -> None:
            session, self._session = self._session, None
            self._worker.stop()
            # Otherwise it goes with the reference that `_abort` holds.
            if session is not None and not self._aborting:
                session.close()

        self._worker.abort_abandoned()
        call = Call("close", free, is_droppable=False)
        if self._worker.is_current:
            self._worker.submit(call)
            return
        try:
            self._worker.run(call)
        except Error:
            # Another thread may have closed it first.
            if self._session is not None:
                raise

    def _run(self, call: Call[_Result]) -> _Result:
        self.require_open()
        if self._worker.is_current:
            raise Error(f"{call.name} was called from within another call of the same trainer")
        call.abort = self._abort
        return self._worker.run(call)

    def _abort(self) -> None:
        """The one use of the session outside the worker."""
        self._aborting.append(None)
        try:
            if (session := self._session) is not None:
                interrupt_api.abort(session, f"rank {self.ranks[0]} was interrupted")
        finally:
            self._aborting.pop()

    def _announce(self, own: str) -> Session:
        """Returns once all processes are making this call."""
        session = self.require_open()
        while self._has_peers:
            texts = checkpoint_api.gather(session, "agreeing on the next call", own)
            names = [_BATCH_CALL if text == _LAST_TRY else text for text in texts]
            if len(set(names)) == 1:
                break
            if _LAST_TRY in texts or len(set(names) - {_BATCH_CALL}) > 1:
                other = next(rank for rank, name in enumerate(names) if name != names[0])
                first, second = (names[rank] or "step or evaluate" for rank in (0, other))
                raise Error(
                    f"rank 0 calls {first}, but rank {other} calls {second}; every process must "
                    "make the same calls"
                )
            if own == _BATCH_CALL:
                raise _GivesWayError
        return session
