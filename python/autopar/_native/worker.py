"""Runs native calls on another thread, so that the caller's goes on handling signals.

Python runs a signal's handler on the main thread, between any two of its instructions. A handler
may thus raise during any wait here, or make a call of its own. So the caller holds no lock while it
waits, and shares only `SimpleQueue` and bare locks with the worker, which allow both.
"""

import atexit
import contextlib
import contextvars
import math
import os
import queue
import sys
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from ..errors import Error
from .interrupt_api import Interrupt

_Result = TypeVar("_Result")

# A signal that another thread has received does not wake the main one.
_POLL_SECONDS = 0.05
# How long an interrupted caller waits for its call, and how long the process's exit does.
_GRACE_SECONDS, _EXIT_SECONDS = 1.0, 10.0
# The compiler recurses, and without a limit on stacks a thread would get only 2 MiB.
_STACK_BYTES = 64 << 20


class Call(Generic[_Result]):
    """One piece of work. If its caller is interrupted, it is dropped or it runs to its end."""

    def __init__(self, name: str, work: Callable[[], _Result], *, is_droppable: bool) -> None:
        self.name = name
        # What ends it at any price, once its caller has gone.
        self.abort: Callable[[], None] | None = None
        # It is not withdrawn, and the process's exit waits for it.
        self.must_finish = False
        # Since when it waits for other processes to come to it.
        self.waits_since = math.inf
        # What the caller does in the place of waiting, once the work has called `release_caller`.
        self.meanwhile: Callable[[], None] | None = None
        self.is_abandoned = self.is_done = self.has_released_caller = False
        self._is_in_background = False
        self._work: Callable[[], _Result] | None = work
        self._context = contextvars.copy_context()
        self._interrupt, self._is_droppable = Interrupt(), is_droppable
        self._results: list[_Result] = []
        self._errors: list[BaseException] = []
        # Taken by the worker to start, or by the caller to withdraw it.
        self._claim = threading.Lock()
        self._running = threading.Lock()
        self._running.acquire()
        self._news: queue.SimpleQueue[None] = queue.SimpleQueue()

    def run(self) -> None:
        if self.is_done:
            return
        try:
            if self._claim.acquire(blocking=False) and self._work is not None:
                with self._interrupt.obeyed():
                    self._results.append(self._context.run(self._work))
        except BaseException as error:
            self._errors.append(error)
            if self._is_in_background:
                # The lock of sys.stderr may be held by a thread whose handler waits for this one.
                with contextlib.suppress(OSError):
                    text = f"autopar: the interrupted {self.name} has failed: {error}\n"
                    os.write(2, text.encode(errors="replace"))
        finally:
            self._work = self.abort = None
            self.is_done = True
            self._running.release()
            self._news.put(None)

    def release_caller(self) -> None:
        """The work calls it just before it enters native code. A caller that began earlier would
        hold the interpreter's lock, and so delay the work by milliseconds."""
        self.has_released_caller = True
        self._news.put(None)

    def wait_for_release(self, seconds: float) -> bool:
        with contextlib.suppress(queue.Empty):
            self._news.get(timeout=seconds)
        return self.has_released_caller or self.is_done

    def withdraw(self) -> bool:
        """False if it has started."""
        if is_withdrawn := self._claim.acquire(blocking=False):
            self.abort = None
        return is_withdrawn

    def wait(self, seconds: float) -> bool:
        end = time.monotonic() + seconds
        while not self.is_done and time.monotonic() < end:
            self._running.acquire(timeout=_POLL_SECONDS)
        return self.is_done

    def take_result(self) -> _Result:
        if self._errors:
            raise self._errors.pop()
        return self._results.pop()

    def abandon(self) -> str:
        """Ends the work if it can be dropped, and says what becomes of it."""
        self.is_abandoned = True
        if not self.must_finish and self.withdraw():
            return "was dropped, and has changed nothing"
        is_dropped = not self.must_finish and self._interrupt.request() and self._is_droppable
        self.wait(_GRACE_SECONDS)
        self._is_in_background = not is_dropped
        if self._results:
            return "had run to its end"
        if self._errors and not self._is_droppable:
            return f"has failed: {self._errors[0]}"
        if self._errors or is_dropped:
            return "was dropped, and has changed nothing"
        return "goes on in the background, and later calls wait for its end"


class Worker:
    """A thread that runs calls in their order. It ends with `stop`, or with this object."""

    def __init__(self) -> None:
        self._process = os.getpid()
        self._calls: queue.SimpleQueue[Call[Any] | None] = queue.SimpleQueue()
        self._pending: set[Call[Any]] = set()
        self._stop = weakref.finalize(self, self._calls.put, None)
        self._stop.atexit = False
        # Its frame must not hold this object.
        self._thread = threading.Thread(
            target=_serve, args=(self._calls, self._pending), name="autopar", daemon=True
        )
        _workers.add(self)
        usual = threading.stack_size(_STACK_BYTES)
        try:
            self._thread.start()
        except RuntimeError:
            # Python 3.12 starts no thread once the process exits. Calls then run in place.
            pass
        finally:
            threading.stack_size(usual)

    @property
    def is_forked(self) -> bool:
        return self._process != os.getpid()

    @property
    def is_current(self) -> bool:
        return self._thread.ident == threading.get_ident()

    def submit(self, call: Call[Any]) -> None:
        if self._thread.ident is None or sys.is_finalizing():
            if self._pending:
                raise Error(f"{call.name} cannot run, since Python has exited during another call")
            call.run()
        else:
            self._pending.add(call)
            # The exit handler may have looked at the pending calls just before.
            if _is_daemon_at_exit():
                call.withdraw()
            self._calls.put(call)

    def run(self, call: Call[_Result]) -> _Result:
        if _is_daemon_at_exit():
            raise SystemExit
        try:
            self.submit(call)
            if call.meanwhile:
                self._wait(call, call.wait_for_release)
                if call.has_released_caller:
                    call.meanwhile()
            self._wait(call, call.wait)
        except BaseException as error:
            if not self.is_forked:
                if call.must_finish:
                    # The exception may have come before it was queued.
                    self._calls.put(call)
                    call.must_finish = self._stop.alive
                _abandoned.add(call)
                error.add_note(f"autopar: {call.name} {call.abandon()}")
            raise
        if _is_daemon_at_exit():
            raise SystemExit
        return call.take_result()

    def _wait(self, call: Call[Any], wait: Callable[[float], bool]) -> None:
        while not wait(_POLL_SECONDS):
            if self.is_forked:
                raise Error(f"{call.name} runs in the process that this one was forked from")
            if not self._stop.alive and call.withdraw():
                raise Error("the trainer is closed")

    def abandon_all(self) -> None:
        for call in self._pending.copy():
            if not call.is_abandoned:
                _abandoned.add(call)
                call.abandon()

    def abort_abandoned(self) -> None:
        """Ends the calls whose callers have gone, unless another waits for what they leave."""
        pending = [call for call in self._pending.copy() if not call.is_done]
        if not self.is_current and all(call.is_abandoned for call in pending):
            _abort(pending)

    def stop(self) -> None:
        self._stop()


def _abort(calls: list[Call[Any]]) -> None:
    """First waits for those that must finish, while the other processes take part."""
    while True:
        is_waiting = any(call.must_finish and not call.is_done for call in calls)
        for call in calls:
            is_stranded = time.monotonic() > call.waits_since + _EXIT_SECONDS
            if (is_stranded or not is_waiting) and (abort := call.abort):
                abort()
        if not is_waiting:
            return
        time.sleep(_POLL_SECONDS)


def _serve(calls: queue.SimpleQueue[Call[Any] | None], pending: set[Call[Any]]) -> None:
    while (call := calls.get()) is not None:
        call.run()
        pending.discard(call)
        del call


def run_interruptibly(name: str, work: Callable[[], _Result]) -> _Result:
    """For work that changes nothing but its result."""
    worker = Worker()
    try:
        return worker.run(Call(name, work, is_droppable=True))
    finally:
        worker.stop()


_abandoned: weakref.WeakSet[Call[Any]] = weakref.WeakSet()
_workers: weakref.WeakSet[Worker] = weakref.WeakSet()
_exiting = threading.Event()
os.register_at_fork(after_in_child=_abandoned.clear)
os.register_at_fork(after_in_child=_workers.clear)


def _is_daemon_at_exit() -> bool:
    return _exiting.is_set() and threading.current_thread().daemon


@atexit.register
def _end_abandoned() -> None:
    """Native code must not run on while the process takes its libraries down."""
    _exiting.set()
    # Only daemon threads can still be waiting for a call.
    for worker in list(_workers):
        worker.abandon_all()
    calls = list(_abandoned)
    _abort(calls)
    for call in calls:
        call.wait(_EXIT_SECONDS)
