"""A folder of checkpoints on a file system that fsspec reaches.

Object stores cannot rename, so there a checkpoint exists exactly while its manifest does. An empty
file, which is written first and removed last, names the job that a numbered folder belongs to.
"""

import contextlib
import importlib
import json
import os
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from . import files
from .errors import Error
from .jobs import Entry, Job, has_ended

MANIFEST = "manifest.json"
JOB_PREFIX = ".autopar-job-"
_DRAFT = "manifest.json.partial"
_NUMBER = re.compile(r"0|[1-9][0-9]{0,17}")
_FILE = re.compile(r"rank-[0-9]+\.safetensors|manifest\.json(\.partial)?|\.autopar-job-.*")
_MANIFEST_START = re.compile(rb'\s*\{\s*"format"\s*:\s*"autopar checkpoint"')
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.:_-]*://")


@contextlib.contextmanager
def _reaching(url: str) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except Exception as error:  # Each file system has exceptions of its own.
        raise Error(f"cannot use '{url}': {type(error).__name__}: {error}") from error


class _Folder(NamedTuple):
    """A numbered folder that autopar wrote."""

    number: int
    job: str | None
    names: list[str]


class RemoteFolder:
    def __init__(self, url: str, system: Any, root: str) -> None:
        self.url, self._system, self._root = url.rstrip("/"), system, root

    def list_checkpoints(self, loader: Job) -> list[int]:
        with _reaching(self.url):
            folders = self._survey()
        published = _entries([folder for folder in folders if MANIFEST in folder.names])
        loader.note_load(self.url, _entries(folders), published[-1] if published else None)
        return [number for number, _ in published]

    def begin(self, job: Job) -> int:
        """Makes the folder of the next checkpoint, and returns its number."""
        with _reaching(self.url):
            folders = self._survey()
            own = self._choose_own(folders, job)
            for folder in folders:
                if MANIFEST not in folder.names and (folder in own or has_ended(folder.job)):
                    self._remove(folder)
            number = max((f.number + 1 for f in folders if MANIFEST in f.names), default=0)
            taken = self._list(self._root)
            while str(number) in taken or not self._reserve(number, job):
                number += 1
        return number

    def upload(self, number: int, stage: Path) -> None:
        """Copies one process's files here, except for the manifest."""
        with _reaching(self.url):
            for file in sorted(stage.iterdir()):
                if file.name != MANIFEST:
                    self._system.put_file(str(file), self._path(number, file.name))

    def publish(self, number: int, stage: Path, keep_last: int, job: Job) -> None:
        """Makes a checkpoint of what all processes have uploaded, and then removes old ones."""
        with _reaching(self.url):
            self._system.invalidate_cache()
            sizes = self._list(self._path(number))
            for name, size in json.loads((stage / MANIFEST).read_bytes())["files"].items():
                if sizes.get(name) != size:
                    raise Error(
                        f"cannot see '{self.url}/{number}/{name}' as its rank uploaded it; "
                        "all ranks must reach the same store"
                    )
            # Some file systems show a file while it is written.
            self._system.put_file(str(stage / MANIFEST), self._path(number, _DRAFT))
            self._system.mv(self._path(number, _DRAFT), self._path(number, MANIFEST))
        if not keep_last:
            return
        try:
            with _reaching(self.url):
                own = self._choose_own(self._survey(), job)
                for old in list(filter(self._is_complete, own))[:-keep_last]:
                    self._remove(old)
        except Error as error:
            raise Error(f"checkpoint {number} is saved, but older ones remain: {error}") from error

    def download(self, number: int, names: list[str], target: Path) -> None:
        """Downloads the named files, but skips an absent one, which the load reports as damage."""
        with _reaching(self.url):
            for name in names:
                with contextlib.suppress(FileNotFoundError):
                    self._system.get_file(self._path(number, name), str(target / name))

    def _path(self, number: int, *name: str) -> str:
        return posixpath.join(self._root, str(number), *name)

    def _list(self, path: str) -> dict[str, int | None]:
        """Returns the size of each file in a folder, by name."""
        try:
            entries = self._system.ls(path, detail=True)
        except FileNotFoundError:
            return {}
        return {posixpath.basename(entry["name"].rstrip("/")): entry["size"] for entry in entries}

    def _reserve(self, number: int, job: Job) -> bool:
        """If two jobs reserve one number, at least one sees the other's file and takes the next."""
        mark = JOB_PREFIX + job.name
        self._system.makedirs(self._path(number), exist_ok=True)
        self._system.pipe_file(self._path(number, mark), b"")
        self._system.invalidate_cache()
        if self._list(self._path(number)).keys() <= {mark}:
            return True
        self._remove(_Folder(number, job.name, [mark]))
        return False

    def _survey(self) -> list[_Folder]:
        """Lists the folders that autopar wrote, by ascending number."""
        self._system.invalidate_cache()
        folders = []
        for number in sorted(map(int, filter(_NUMBER.fullmatch, self._list(self._root)))):
            names = list(self._list(self._path(number)))
            jobs = [name.removeprefix(JOB_PREFIX) for name in names if name.startswith(JOB_PREFIX)]
            if jobs or self._has_own_manifest(number, names):
                folders.append(_Folder(number, min(jobs, default=None), names))
        return folders

    def _has_own_manifest(self, number: int, names: list[str]) -> bool:
        """A checkpoint that was copied here names no job. A load must report it if it is torn."""
        path = self._path(number, MANIFEST)
        if MANIFEST not in names or not self._system.isfile(path):
            return False
        start = self._system.cat_file(path, 0, 64) if self._system.size(path) else b""
        is_blank = not start.strip(b"\0") and len(names) > 1 and all(map(_FILE.fullmatch, names))
        return is_blank or _MANIFEST_START.match(start) is not None

    def _is_complete(self, folder: _Folder) -> bool:
        if MANIFEST not in folder.names:
            return False
        try:
            listed = json.loads(self._system.cat_file(self._path(folder.number, MANIFEST)))["files"]
            return bool(listed.items() <= self._list(self._path(folder.number)).items())
        except (ValueError, LookupError, TypeError, AttributeError):
            return False

    def _choose_own(self, folders: list[_Folder], job: Job) -> list[_Folder]:
        numbers = set(job.choose_own(self.url, _entries(folders)))
        return [folder for folder in folders if folder.number in numbers]

    def _remove(self, folder: _Folder) -> None:
        """Removes a checkpoint, but not the files that the user has put in its folder."""
        own = filter(_FILE.fullmatch, folder.names)
        for name in sorted(own, key=lambda name: (name != MANIFEST, name.startswith(JOB_PREFIX))):
            self._system.rm_file(self._path(folder.number, name))
        self._system.invalidate_cache()
        # On an object store, a folder disappears with its last file.
        path = self._path(folder.number)
        if self._system.exists(path) and not self._list(path):
            self._system.rmdir(path)


def _entries(folders: list[_Folder]) -> list[Entry]:
    return [(folder.number, folder.job) for folder in folders]


def locate(folder: files.StrPath) -> Path | RemoteFolder:
    """A `file://` URL gives a path, so that it has all the guarantees of one."""
    if isinstance(folder, os.PathLike):
        folder = os.fspath(folder)
    if folder == "":
        # As a Path, the empty string would mean the working folder.
        raise Error("the checkpoint folder's path is empty")
    if not isinstance(folder, str) or not _URL.match(folder):
        return files.as_path(folder)
    try:
        fsspec = importlib.import_module("fsspec")
    except ImportError:
        raise Error(f"the URL '{folder}' needs the package fsspec; install it") from None
    with _reaching(folder):
        system, root = fsspec.core.url_to_fs(folder)
    if getattr(system, "local_file", False) and "::" not in folder:
        return files.as_path(root)
    return RemoteFolder(folder, system, root)
