"""Puts a trainer's calls in one order, whichever threads, handlers and processes make them."""

import contextlib
import math
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from ._native import checkpoint_api, interrupt_api
from ._native.runtime_api import Session
from ._native.worker import Call, Worker
from .errors import Error

_Result = TypeVar("_Result")
_Work = Callable[[Session], _Result]

# A call yields to another process's call for this long, and retries at this interval.
_PATIENCE_SECONDS, _RETRY_SECONDS = 5.0, 0.02
# A process announces `step` and `evaluate` by one name, and adds the mark on its last try.
_BATCH_CALL, _LAST_TRY = "step or evaluate", "!"


class _RetryError(Exception):
    def __str__(self) -> str:
        return "another process was making another call, so it has changed nothing"


class Calls:
    """Owns a session, which only its worker thread uses.

    A signal reaches the processes of a job at different moments, so one may be saving from its
    handler while another has begun the next step. Each call is therefore announced. If the calls
    differ, they are retried for a while, so that the other processes' handlers can run too.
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
        self.has_peers = len(self.ranks) < num_ranks
        self._can_drop_steps = not self.has_peers and not is_for_gpu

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
        """Runs a call that changes nothing, and that other processes need not make."""
        return self._run(Call(name, lambda: work(self.require_open()), is_droppable=True))

    def run(self, name: str, work: _Work[_Result], *, saves: bool = False) -> _Result:
        """Runs a call that cannot be dropped once all processes have reached it.

        With `saves`, it also finishes if its caller is interrupted before that.
        """
        return self._run_together(name, name, work, is_droppable=False, saves=saves)

    def run_on_batch(
        self, name: str, work: _Work[_Result], meanwhile: Callable[[], None] | None = None
    ) -> _Result:
        """The caller's thread runs `meanwhile` once the work has begun, if it does."""
        return self._run_together(
            name, _BATCH_CALL, work, is_droppable=self._can_drop_steps, meanwhile=meanwhile
        )

    def close(self) -> None:
        if self._session is None or self._worker.is_forked:
            return

        def free() -> None:
            session, self._session = self._session, None
            self._worker.stop()
            # During an abort, the session is freed when `_abort` drops its reference.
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

    def _run_together(
        self,
        name: str,
        own: str,
        work: _Work[_Result],
        *,
        is_droppable: bool,
        saves: bool = False,
        meanwhile: Callable[[], None] | None = None,
    ) -> _Result:
        end = math.inf

        def announced() -> _Result:
            nonlocal end
            session, call.waits_since = self.require_open(), time.monotonic()
            while self.has_peers and not _agree(session, own, time.monotonic() > end):
                end = min(end, time.monotonic() + _PATIENCE_SECONDS)
                time.sleep(_RETRY_SECONDS)
                # Only a caller that still waits can try again.
                if not (call.is_abandoned and saves):
                    raise _RetryError
            call.must_finish, call.waits_since = own != _BATCH_CALL, math.inf
            call.release_caller()
            return work(session)

        while True:
            call = Call(name, announced, is_droppable=is_droppable)
            call.must_finish, call.meanwhile = saves, meanwhile
            with contextlib.suppress(_RetryError):
                return self._run(call)

    def _run(self, call: Call[_Result]) -> _Result:
        self.require_open()
        if self._worker.is_current:
            raise Error(f"{call.name} was called from within another call of the same trainer")
        call.abort = self._abort
        return self._worker.run(call)

    def _abort(self) -> None:
        """Aborts the running call. Nothing else uses the session outside the worker."""
        self._aborting.append(None)
        try:
            if (session := self._session) is not None:
                interrupt_api.abort(session, f"rank {self.ranks[0]} was interrupted")
        finally:
            self._aborting.pop()


@contextlib.contextmanager
def failing_together(rank: int, gather: Callable[[str], Iterable[str]]) -> Iterator[None]:
    """Raises one process's error in all, which would otherwise wait for that process."""
    try:
        yield
    except Exception as error:
        with contextlib.suppress(Error):
            gather(f"rank {rank}: {error}")
        raise
    for message in filter(None, gather("")):
        raise Error(message)


def _agree(session: Session, own: str, is_last_try: bool) -> bool:
    """Whether all processes are making this call."""
    # A gather of empty texts ends after the exchange of their sizes, so a step sends no name.
    text = ("" if own == _BATCH_CALL else own) + _LAST_TRY * is_last_try
    texts = checkpoint_api.gather(session, "agreeing on the next call", text)
    names = [each.removesuffix(_LAST_TRY) or _BATCH_CALL for each in texts]
    other = next((rank for rank, name in enumerate(names) if name != names[0]), None)
    if other is not None and any(each.endswith(_LAST_TRY) for each in texts):
        raise Error(
            f"rank 0 calls {names[0]}, but rank {other} calls {names[other]}; every process must "
            "make the same calls"
        )
    return other is None
