"""Decides which checkpoints at a URL a trainer may remove, since a store has no locks."""

import os
import re
import uuid
import weakref
import zlib
from collections.abc import Iterable
from pathlib import Path

from ._native.runtime_api import Session

# An entry is a folder's number, and the name of the job that wrote it, if known.
Entry = tuple[int, str | None]

_NAME = re.compile(r"([0-9a-f]{8})-([0-9]{1,9})-[0-9a-f]+")


class Job:
    """One trainer's run. It takes over the checkpoints that ended jobs have left at a URL."""

    def __init__(self) -> None:
        self.name = f"{_hash_host()}-{os.getpid()}-{uuid.uuid4().hex[:16]}"
        self._found_by_load: dict[str, set[Entry]] = {}
        self._inherited: dict[str, set[Entry]] = {}
        self._spared: dict[str, Entry] = {}

    def note_load(self, url: str, entries: Iterable[Entry], newest: Entry | None) -> None:
        """`newest` is the last checkpoint. It stays unless its job has certainly ended."""
        is_first = url not in self._found_by_load
        if is_first and newest and newest[1] != self.name and not has_ended(newest[1]):
            self._spared[url] = newest
        self._found_by_load.setdefault(url, set(entries))

    def choose_own(self, url: str, entries: Iterable[Entry]) -> list[int]:
        """Returns the numbers of the checkpoints that this job wrote or took over, ascending."""
        present = set(entries)
        found = self._inherited.get(url, self._found_by_load.get(url, present))
        # A job that has written since the first listing is alive, wherever it runs.
        rivals = {name for _, name in present - found if name is not None}
        self._inherited[url] = {
            (number, name)
            for number, name in found
            if name not in rivals and has_ended(name, url in self._found_by_load)
        }
        present.discard(self._spared.get(url))
        return sorted(
            n for n, name in present if name == self.name or (n, name) in self._inherited[url]
        )


_JOBS: weakref.WeakKeyDictionary[Session, Job] = weakref.WeakKeyDictionary()


def find_job(session: Session) -> Job:
    return _JOBS.setdefault(session, Job())


def _hash_host() -> str:
    """Containers may share a host's name, and yet not see each other's processes."""
    place = f"{os.uname().nodename} {Path('/proc/self/ns/pid').stat().st_ino}"
    return f"{zlib.crc32(os.fsencode(place)):08x}"


def has_ended(name: str | None, resumes: bool = False) -> bool:
    """A job on another host counts as ended only if the caller `resumes` from the same folder."""
    if name is None:
        return True
    match = _NAME.fullmatch(name)
    if match is None or match[1] != _hash_host():
        return resumes
    if int(match[2]) == os.getpid():
        return not any(job.name == name and session.is_open for session, job in list(_JOBS.items()))
    return not Path("/proc", match[2]).exists()
