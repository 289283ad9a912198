"""autopar-c/Checkpoint.h."""

from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

from .library import Signature, decode, encode, on_demand
from .runtime_api import Handle, Session, check

_IGNORE_EMPTY, _PARTIAL = 1, 2
_TEXTS = [POINTER(POINTER(c_char_p)), POINTER(c_size_t)]

_SIGNATURES: dict[str, Signature] = {
    "autoparTrainerSave": (c_int, [c_void_p, c_char_p, c_char_p, c_int, POINTER(c_int64)]),
    "autoparTrainerSaveInBackground": (
        c_int,
        [c_void_p, c_char_p, c_char_p, c_int, POINTER(c_void_p)],
    ),
    "autoparTrainerWaitForSave": (c_int, [c_void_p, POINTER(c_int64)]),
    "autoparSaveNumber": (c_int64, [c_void_p]),
    "autoparSaveWait": (c_int, [c_void_p]),
    "autoparSaveDestroy": (None, [c_void_p]),
    "autoparTrainerLoad": (c_int, [c_void_p, c_char_p, POINTER(c_int64), c_int, POINTER(c_void_p)]),
    "autoparCheckpointNumber": (c_int64, [c_void_p]),
    "autoparCheckpointStatus": (c_char_p, [c_void_p]),
    "autoparCheckpointDestroy": (None, [c_void_p]),
    "autoparTrainerSaveWeights": (c_int, [c_void_p, c_char_p]),
    "autoparTrainerWeightsWarning": (c_char_p, [c_void_p]),
    "autoparWriteFile": (c_int, [c_char_p, c_char_p, c_size_t]),
    "autoparTrainerStage": (c_int, [c_void_p, c_char_p, c_char_p]),
    "autoparTrainerNeededFiles": (c_int, [c_void_p, c_char_p, *_TEXTS]),
    "autoparTrainerGather": (c_int, [c_void_p, c_char_p, c_char_p, *_TEXTS]),
}
_library = on_demand("autopar_runtime", _SIGNATURES)


def save_checkpoint(session: Session, folder: Path, status: str, keep_last: int) -> int:
    number = c_int64()
    check(
        _library().autoparTrainerSave(
            session.pointer, bytes(folder), encode(status), keep_last, byref(number)
        )
    )
    return number.value


class BackgroundSave:
    """Starts a save, and owns its `AutoparSave`, which may outlive the session."""

    def __init__(self, session: Session, folder: Path, status: str, keep_last: int) -> None:
        api = _library()
        self._handle = Handle(
            api.autoparTrainerSaveInBackground,
            api.autoparSaveDestroy,
            session.pointer,
            bytes(folder),
            encode(status),
            keep_last,
        )
        self.number: int = api.autoparSaveNumber(self._handle.pointer)

    def wait(self) -> None:
        """Needs neither the session nor the other processes' calls."""
        check(_library().autoparSaveWait(self._handle.pointer))


def wait_for_save(session: Session) -> int | None:
    number = c_int64()
    check(_library().autoparTrainerWaitForSave(session.pointer, byref(number)))
    return number.value if number.value >= 0 else None


def load_checkpoint(
    session: Session, folder: Path, number: int | None, ignore_empty: bool, partial: bool
) -> tuple[int, str] | None:
    """The number and the status, if there was a checkpoint."""
    api = _library()
    loaded = Handle(
        api.autoparTrainerLoad,
        api.autoparCheckpointDestroy,
        session.pointer,
        bytes(folder),
        None if number is None else byref(c_int64(number)),
        (_IGNORE_EMPTY if ignore_empty else 0) | (_PARTIAL if partial else 0),
    )
    if not loaded.pointer:
        return None
    status = decode(api.autoparCheckpointStatus(loaded.pointer))
    return api.autoparCheckpointNumber(loaded.pointer), status


def save_weights(session: Session, path: Path) -> None:
    check(_library().autoparTrainerSaveWeights(session.pointer, bytes(path)))


def weights_warning(session: Session) -> str:
    return decode(_library().autoparTrainerWeightsWarning(session.pointer))


def write_file(path: Path, contents: bytes) -> None:
    check(_library().autoparWriteFile(bytes(path), contents, len(contents)))


def stage_checkpoint(session: Session, stage: Path, status: str) -> None:
    check(_library().autoparTrainerStage(session.pointer, bytes(stage), encode(status)))


def needed_files(session: Session, checkpoint: Path) -> list[str]:
    return _texts(_library().autoparTrainerNeededFiles, session, bytes(checkpoint))


def gather(session: Session, purpose: str, text: str) -> list[str]:
    """The text of each process."""
    own = text.encode(errors="replace")
    return _texts(_library().autoparTrainerGather, session, encode(purpose), own)


def _texts(function: Any, session: Session, *arguments: bytes) -> list[str]:
    texts, count = POINTER(c_char_p)(), c_size_t()
    check(function(session.pointer, *arguments, byref(texts), byref(count)))
    return [decode(texts[index]) for index in range(count.value)]
