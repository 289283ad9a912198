"""autopar-c/Interrupt.h."""

import contextlib
from collections.abc import Iterator
from ctypes import POINTER, c_char_p, c_int, c_void_p

from .library import Signature, encode, on_demand
from .runtime_api import Handle, Session, check

_SIGNATURES: dict[str, Signature] = {
    "autoparInterruptCreate": (c_int, [POINTER(c_void_p)]),
    "autoparInterruptDestroy": (None, [c_void_p]),
    "autoparInterruptObey": (None, [c_void_p]),
    "autoparInterruptRequest": (c_int, [c_void_p]),
    "autoparTrainerAbort": (c_int, [c_void_p, c_char_p]),
}
_library = on_demand("autopar_runtime", _SIGNATURES)


class Interrupt:
    """An `AutoparInterrupt`."""

    def __init__(self) -> None:
        self._handle = Handle(_library().autoparInterruptCreate, _library().autoparInterruptDestroy)

    @contextlib.contextmanager
    def obeyed(self) -> Iterator[None]:
        _library().autoparInterruptObey(self._handle.pointer)
        try:
            yield
        finally:
            _library().autoparInterruptObey(None)

    def request(self) -> bool:
        """False if a step is updating the state, and so runs to its end."""
        return bool(_library().autoparInterruptRequest(self._handle.pointer))


def abort(session: Session, reason: str) -> None:
    check(_library().autoparTrainerAbort(session.pointer, encode(reason)))
