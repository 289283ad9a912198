"""A folder of checkpoints on a file system that fsspec reaches.

Object stores cannot rename, so there a checkpoint exists exactly while its manifest does.
"""

import contextlib
import importlib
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from . import files
from .errors import Error

_MANIFEST = "manifest.json"
_DRAFT = "manifest.json.partial"
_NUMBER = re.compile(r"0|[1-9][0-9]{0,17}")
_FILE = re.compile(r"rank-[0-9]+\.safetensors|manifest\.json(\.partial)?")
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.:_-]*://")


@contextlib.contextmanager
def _reaching(url: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each file system has exceptions of its own.
        raise Error(f"cannot use '{url}': {type(error).__name__}: {error}") from error


class RemoteFolder:
    def __init__(self, url: str, system: Any, root: str) -> None:
        self.url, self._system, self._root = url.rstrip("/"), system, root

    def upload(self, checkpoint: Path, keep_last: int) -> int:
        """Copies a local checkpoint here as the next one, and returns its number."""
        with _reaching(self.url):
            folders = self._survey()
            whole = self._whole(folders)
            number = whole[-1] + 1 if whole else 0
            # A folder without a manifest is a killed save's, unless it holds other files.
            for other in sorted(folders.keys() - whole):
                if all(map(_FILE.fullmatch, folders[other])):
                    self._remove(other, folders[other])
                elif other == number:
                    number += 1
            self._system.makedirs(self._path(number), exist_ok=True)
            for file in sorted(checkpoint.iterdir()):
                if file.name != _MANIFEST:
                    self._system.put_file(str(file), self._path(number, file.name))
            # Some file systems show a file while it is written.
            self._system.put_file(str(checkpoint / _MANIFEST), self._path(number, _DRAFT))
            self._system.mv(self._path(number, _DRAFT), self._path(number, _MANIFEST))
            for old in [*whole, number][:-keep_last] if keep_last else ():
                self._remove(old, folders[old])
        return number

    def download(self, number: int | None, stage: Path) -> None:
        """Makes a folder for each checkpoint, so that errors can name them, and fills one."""
        with _reaching(self.url):
            folders = self._survey()
            whole = self._whole(folders)
            for other in whole:
                (stage / str(other)).mkdir()
            wanted = max(whole, default=-1) if number is None else number
            for name in filter(_FILE.fullmatch, folders[wanted] if wanted in whole else ()):
                self._system.get_file(self._path(wanted, name), str(stage / str(wanted) / name))

    def _path(self, number: int, *name: str) -> str:
        return posixpath.join(self._root, str(number), *name)

    def _list(self, path: str) -> list[str]:
        try:
            return [posixpath.basename(p.rstrip("/")) for p in self._system.ls(path, detail=False)]
        except FileNotFoundError:
            return []

    def _survey(self) -> dict[int, list[str]]:
        """The files of each numbered folder."""
        self._system.invalidate_cache()
        numbers = map(int, filter(_NUMBER.fullmatch, self._list(self._root)))
        return {number: self._list(self._path(number)) for number in numbers}

    @staticmethod
    def _whole(folders: dict[int, list[str]]) -> list[int]:
        return sorted(number for number, names in folders.items() if _MANIFEST in names)

    def _remove(self, number: int, names: list[str]) -> None:
        if _MANIFEST in names:
            self._system.rm_file(self._path(number, _MANIFEST))
        # On an object store a folder ends with its last file.
        if names and self._system.exists(self._path(number)):
            self._system.rm(self._path(number), recursive=True)


def locate(folder: files.StrPath) -> Path | RemoteFolder:
    """A `file://` URL gives a path, so that it has all the guarantees of one."""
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
