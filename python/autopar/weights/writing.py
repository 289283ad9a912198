"""Streams tensors into safetensors files, and replaces a folder's files by new ones."""

import contextlib
import fcntl
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path

import torch

from ..errors import Error
from .stored import SAFETENSORS_DTYPES

MODEL, INDEX = "model.safetensors", "model.safetensors.index.json"
_DRAFT = ".autopar-saving"
_SHARD = re.compile(r"model(-[0-9a-f]{32})?-\d{5}-of-\d{5}\.safetensors")
_DTYPE_NAMES = {dtype: name for name, dtype in SAFETENSORS_DTYPES.items()}


class TensorFile:
    """A safetensors file whose tensors arrive one at a time; the library needs all at once."""

    def __init__(self, path: Path, likes: Mapping[str, torch.Tensor]) -> None:
        header: dict[str, object] = {"__metadata__": {"format": "pt"}}
        self._path, self._offsets, end = path, {}, 0
        # With the widest dtypes first, every tensor is aligned.
        for name, like in sorted(likes.items(), key=lambda item: -item[1].itemsize):
            if like.dtype not in _DTYPE_NAMES:
                raise Error(f"'{name}' has the dtype {like.dtype}, which safetensors cannot hold")
            self._offsets[name], end = end, end + like.nbytes
            header[name] = {
                "dtype": _DTYPE_NAMES[like.dtype],
                "shape": list(like.shape),
                "data_offsets": [self._offsets[name], end],
            }
        text = json.dumps(header, separators=(",", ":")).encode()
        text += b" " * (-len(text) % 8)
        self._start = 8 + len(text)
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(len(text).to_bytes(8, "little") + text)

    def write(self, name: str, tensor: torch.Tensor) -> None:
        if tensor.numel():
            with self._path.open("r+b") as file:
                file.seek(self._start + self._offsets[name])
                file.write(tensor.contiguous().view(-1).view(torch.uint8).numpy().data)


def write_index(path: Path, index: object) -> None:
    path.write_text(json.dumps(index, indent=2, sort_keys=True) + "\n")


@contextlib.contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    """Gives an empty folder, whose files move into `folder` if the block succeeds."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Error(f"another process is saving into '{folder}'") from None
        except OSError:
            pass  # The file system has no locks.
        draft = folder / _DRAFT
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        try:
            yield draft
            _publish(draft, folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    finally:
        os.close(descriptor)


def _publish(draft: Path, folder: Path) -> None:
    """At every moment, a reader finds either all old weights or all new ones."""
    names = [path.relative_to(draft) for path in sorted(draft.rglob("*")) if path.is_file()]
    for name in names:
        if (folder / name).is_dir():
            raise Error(f"cannot write '{folder / name}': it is a folder")
        if (folder / name).is_file() and not (folder / name).is_symlink():
            shutil.copymode(folder / name, draft / name)
        _sync(draft / name)
    shards = [name.name for name in names if _SHARD.fullmatch(str(name))]
    if any((folder / name).exists() for name in shards):
        _bridge(draft, folder, shards)
    for name in sorted(names, key=lambda name: name.suffix != ".safetensors"):
        (folder / name).parent.mkdir(exist_ok=True)
        (draft / name).replace(folder / name)
    for parent in {(folder / name).parent for name in names}:
        _sync(parent)
    if shards or Path(MODEL) in names:
        # Readers prefer a single file to an index.
        (folder / (MODEL if shards else INDEX)).unlink(missing_ok=True)
        for path in folder.iterdir():
            if _SHARD.fullmatch(path.name) and path.name not in shards:
                path.unlink()
        _sync(folder)


def _bridge(draft: Path, folder: Path, shards: list[str]) -> None:
    """Points the index at second names of the new shards, while the old ones are replaced."""
    aliases = {name: name.replace("model", f"model-{uuid.uuid4().hex}") for name in shards}
    try:
        for name, alias in aliases.items():
            (folder / alias).hardlink_to(draft / name)
    except OSError:
        return  # The file system has no hard links.
    index = json.loads((draft / INDEX).read_text())
    index["weight_map"] = {key: aliases[name] for key, name in index["weight_map"].items()}
    write_index(draft / "bridge", index)
    _sync(draft / "bridge")
    (draft / "bridge").replace(folder / INDEX)
    _sync(folder)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
