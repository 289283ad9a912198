"""Saves and loads a trainer's state, in a folder or at a URL."""

import contextlib
import json
import operator
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from . import files
from ._native import checkpoint_api
from ._native.runtime_api import Session
from .errors import Error
from .remote import RemoteFolder, locate


class Checkpoint(NamedTuple):
    """What `Trainer.load` resumed from."""

    number: int
    status: Any


def save(session: Session, folder: files.StrPath, status: Any, keep_last: int | None) -> int:
    try:
        text = "" if status is None else json.dumps(status, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise Error(f"the status cannot be written as JSON: {error}") from None
    kept = 0 if keep_last is None else _integer(keep_last, "keep_last", range(1, 2**31))
    place = locate(folder)
    if isinstance(place, Path):
        return checkpoint_api.save_checkpoint(session, place, text, kept)
    with _staging(session, place) as stage:
        staged = checkpoint_api.save_checkpoint(session, stage, text, 0)
        return place.upload(stage / str(staged), kept)


def load(
    session: Session, folder: files.StrPath, number: int | None, ignore_empty: bool, partial: bool
) -> Checkpoint | None:
    number = None if number is None else _integer(number, "number", range(2**63))
    place = locate(folder)
    if isinstance(place, Path):
        loaded = checkpoint_api.load_checkpoint(session, place, number, ignore_empty, partial)
    else:
        with _staging(session, place) as stage:
            place.download(number, stage)
            try:
                loaded = checkpoint_api.load_checkpoint(
                    session, stage, number, ignore_empty, partial
                )
            except Error as error:
                raise Error(str(error).replace(str(stage), place.url)) from None
    if loaded is None:
        return None
    return Checkpoint(loaded[0], json.loads(loaded[1]) if loaded[1] else None)


@contextlib.contextmanager
def _staging(session: Session, place: RemoteFolder) -> Iterator[Path]:
    if len(session.ranks) < session.world_size:
        raise Error(
            f"a job of several processes cannot use the URL '{place.url}'; "
            "give it a folder that all of them share"
        )
    with tempfile.TemporaryDirectory(prefix="autopar-") as stage:
        yield Path(stage)


def _integer(value: Any, name: str, allowed: range) -> int:
    with contextlib.suppress(TypeError):
        if not isinstance(value, bool) and operator.index(value) in allowed:
            return operator.index(value)
    raise Error(f"{name} must be an integer from {allowed[0]} to {allowed[-1]}, not {value!r}")
