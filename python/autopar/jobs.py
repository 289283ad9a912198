"""Which checkpoints at a URL are a trainer's to remove. A store has no locks that would tell."""

import os
import re
import uuid
import weakref
import zlib
from collections.abc import Iterable
from pathlib import Path

from ._native.runtime_api import Session

# A numbered folder, and the name of the job that wrote it if it has one.
Entry = tuple[int, str | None]

_NAME = re.compile(r"([0-9a-f]{8})-([0-9]{1,9})-[0-9a-f]+")


class Job:
    """One trainer's life. It takes over what it finds at a URL from jobs that have ended."""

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
        """The numbers, ascending, of those that this job has written or taken over."""
        present = set(entries)
        found = self._inherited.get(url, self._found_by_load.get(url, present))
        # Whoever has written since then is alive, wherever it runs.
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
    """Of a job on another host nothing is known, except that a job which resumes succeeds it."""
    if name is None:
        return True
    match = _NAME.fullmatch(name)
    if match is None or match[1] != _hash_host():
        return resumes
    if int(match[2]) == os.getpid():
        return not any(job.name == name and session.is_open for session, job in list(_JOBS.items()))
    return not Path("/proc", match[2]).exists()
