"""Saves and loads a trainer's state, in a folder or at a URL."""

import contextlib
import json
import operator
import warnings
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from . import files, staging
from ._native import checkpoint_api
from ._native.runtime_api import Session
from .calls import Calls, failing_together
from .errors import Error, WeightsWarning
from .jobs import find_job
from .remote import JOB_PREFIX, MANIFEST, RemoteFolder, locate

_Answer = TypeVar("_Answer")

# For each session, the background save that no call has waited for yet, if there is one.
_UNAWAITED: weakref.WeakKeyDictionary[Session, list[checkpoint_api.BackgroundSave]] = (
    weakref.WeakKeyDictionary()
)


class Checkpoint(NamedTuple):
    """What `Trainer.load` resumed from."""

    number: int
    status: Any


def save(
    session: Session,
    folder: files.StrPath,
    status: Any,
    keep_last: int | None,
    background: bool = False,
) -> int:
    with _together(session, "checking the arguments of save"):
        try:
            text = "" if status is None else json.dumps(status, allow_nan=False)
        except (TypeError, ValueError) as error:
            raise Error(f"the status cannot be written as JSON: {error}") from None
        kept = 0 if keep_last is None else _integer(keep_last, "keep_last", range(1, 2**31))
        place = locate(folder)
        if background and not isinstance(place, Path):
            raise Error(
                f"cannot save to the URL '{place.url}' in the background; leave out "
                "background=True, or save to a folder that all processes share"
            )
    wait_for_save(session)
    if isinstance(place, Path) and background:
        started = checkpoint_api.BackgroundSave(session, place, text, kept)
        _UNAWAITED.setdefault(session, []).append(started)
        return started.number
    if isinstance(place, Path):
        return checkpoint_api.save_checkpoint(session, place, text, kept)

    purpose, job = "uploading a checkpoint", find_job(session)
    with _staging(session) as stage:
        checkpoint_api.stage_checkpoint(session, stage, text)
        number = _ask_first(session, purpose, lambda: place.begin(job))
        with _together(session, purpose):
            place.upload(number, stage)
        _ask_first(session, purpose, lambda: place.publish(number, stage, kept, job))
    return number


def wait_for_save(session: Session) -> int | None:
    try:
        return checkpoint_api.wait_for_save(session)
    finally:
        _UNAWAITED.get(session, []).clear()


def close(calls: Calls) -> None:
    """Closes the session, which waits for its background save, and raises that save's failure."""
    unawaited = []
    with contextlib.suppress(Error):
        unawaited = _UNAWAITED.setdefault(calls.require_open(), [])
    calls.close()
    # Of several threads that close at once, one gets the save.
    with contextlib.suppress(IndexError):
        unawaited.pop().wait()


def load(
    session: Session, folder: files.StrPath, number: int | None, ignore_empty: bool, partial: bool
) -> Checkpoint | None:
    with _together(session, "checking the arguments of load"):
        number = None if number is None else _integer(number, "number", range(2**63))
        options = number, bool(ignore_empty), bool(partial)
        place = locate(folder)
    wait_for_save(session)
    if isinstance(place, Path):
        loaded = checkpoint_api.load_checkpoint(session, place, *options)
    else:
        with _staging(session) as stage:
            _download(session, place, number, stage)
            stages = checkpoint_api.gather(session, "naming the staging folders", str(stage))
            try:
                loaded = checkpoint_api.load_checkpoint(session, stage, *options)
            except Error as error:
                message = str(error)
                for other in stages:
                    message = message.replace(other, place.url)
                raise Error(message) from None
    if loaded is None:
        return None
    return Checkpoint(loaded[0], json.loads(loaded[1]) if loaded[1] else None)


def save_weights(session: Session, path: files.StrPath) -> None:
    with _together(session, "checking the arguments of save_weights"):
        place = files.as_path(path)
    checkpoint_api.save_weights(session, place)


def warn_of_unused_weights(session: Session) -> None:
    if message := checkpoint_api.weights_warning(session):
        warnings.warn(message, WeightsWarning, stacklevel=5)


def _download(session: Session, place: RemoteFolder, number: int | None, stage: Path) -> None:
    """Makes a folder for each checkpoint, so that errors can name them, and fills one."""
    purpose = "downloading a checkpoint"
    numbers = _ask_first(session, purpose, lambda: place.list_checkpoints(find_job(session)))
    with _together(session, purpose):
        for other in numbers:
            (stage / str(other)).mkdir()
            (stage / str(other) / JOB_PREFIX).touch()
        wanted = max(numbers, default=-1) if number is None else number
        if wanted in numbers:
            checkpoint = stage / str(wanted)
            place.download(wanted, [MANIFEST], checkpoint)
            place.download(wanted, checkpoint_api.needed_files(session, checkpoint), checkpoint)


def _together(session: Session, purpose: str) -> contextlib.AbstractContextManager[None]:
    return failing_together(
        session.ranks[0], lambda text: checkpoint_api.gather(session, purpose, text)
    )


def _ask_first(session: Session, purpose: str, question: Callable[[], _Answer]) -> _Answer:
    """Runs `question` in process 0, and broadcasts its answer as JSON."""
    with _together(session, purpose):
        text = json.dumps(question()) if session.ranks[0] == 0 else ""
    answer: _Answer = json.loads(checkpoint_api.gather(session, purpose, text)[0])
    return answer


@contextlib.contextmanager
def _staging(session: Session) -> Iterator[Path]:
    with contextlib.ExitStack() as cleanup:
        with _together(session, "making a staging folder"):
            try:
                stage = cleanup.enter_context(staging.make_folder())
            except OSError as error:
                raise Error(f"cannot make a staging folder: {error}; set TMPDIR") from None
        yield stage


def _integer(value: Any, name: str, allowed: range) -> int:
    with contextlib.suppress(TypeError):
        if not isinstance(value, bool) and operator.index(value) in allowed:
            return operator.index(value)
    raise Error(f"{name} must be an integer from {allowed[0]} to {allowed[-1]}, not {value!r}")
