"""Finds the files of a Hugging Face or peft folder, on disk or on the hub."""

import json
import re
from pathlib import Path
from typing import Any

from .. import files
from ..errors import Error
from .lazy import Lazy
from .stored import PYTORCH_SUFFIXES, open_file

CONFIG, ADAPTER_CONFIG = "config.json", "adapter_config.json"
MODEL_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
ADAPTER_FILES = ("adapter_model.safetensors", "adapter_model.bin")


class Folder:
    def __init__(self, name: str) -> None:
        self.name = name

    def find(self, file: str) -> Path | None:
        path = Path(self.name, file)
        return path if path.is_symlink() or path.exists() else None

    def read_json(self, file: str) -> dict[str, Any] | None:
        if (path := self.find(file)) is None:
            return None
        try:
            contents = json.loads(files.read(path))
        except (ValueError, RecursionError) as error:
            raise Error(f"{path}: it is not JSON: {error}") from None
        if not isinstance(contents, dict):
            raise Error(f"{path}: it is not a JSON object")
        return contents

    def holds(self, choices: tuple[str, ...]) -> bool:
        return any(self.find(file) for file in choices)

    def open(self, choices: tuple[str, ...]) -> dict[str, Lazy]:
        """The tensors in the first of these files that exists."""
        for file in choices:
            if path := self.find(file):
                return self._open_shards(path) if path.suffix == ".json" else open_file(path)
        raise Error(f"the folder '{self.name}' holds neither {' nor '.join(choices)}")

    def _open_shards(self, index: Path) -> dict[str, Lazy]:
        places = (self.read_json(index.name) or {}).get("weight_map")
        if not isinstance(places, dict):
            raise Error(f"{index}: it is not a JSON object with a weight_map")
        shards: dict[str, dict[str, Lazy]] = {}
        for key, file in places.items():
            if not isinstance(file, str) or re.search(r"[/\0]|^\.*$", file):
                raise Error(f"{index}: the place of '{key}' is not a file in its folder")
            if file not in shards:
                shards[file] = open_file(self.find(file) or index.with_name(file))
            if key not in shards[file]:
                path = index.with_name(file)
                raise Error(f"{path}: it lacks '{key}', which the index places there")
        return {key: shards[file][key] for key, file in places.items()}


class HubFolder(Folder):
    """Downloads each file into Hugging Face's cache when it is first looked for."""

    def __init__(self, name: str, revision: str | None) -> None:
        super().__init__(name)
        self._revision = revision
        self._found: dict[str, Path | None] = {}

    def find(self, file: str) -> Path | None:
        if file not in self._found:
            self._found[file] = self._download(file)
        return self._found[file]

    def open(self, choices: tuple[str, ...]) -> dict[str, Lazy]:
        if not self.holds(choices):
            raise self._refusal(f"neither the hub nor its cache gives {' or '.join(choices)}")
        return super().open(choices)

    def _download(self, file: str) -> Path | None:
        try:
            import huggingface_hub
        except ModuleNotFoundError:
            raise self._refusal("the package huggingface_hub is not installed") from None
        try:
            return Path(huggingface_hub.hf_hub_download(self.name, file, revision=self._revision))
        except huggingface_hub.errors.EntryNotFoundError:
            return None
        except Exception as error:
            raise self._refusal(f"the hub does not give its {file}: {error}") from None

    def _refusal(self, reason: str) -> Error:
        return Error(f"there is no file or folder '{self.name}', and {reason}")


def locate(place: files.StrPath, revision: str | None = None) -> Folder | Path:
    """A folder, or the path of a file. A string that is no path may be a name on the hub."""
    path = files.as_path(place)
    try:
        if place != "" and path.exists():
            return Folder(str(path)) if path.is_dir() else path
    except OSError as error:
        raise Error(f"cannot read '{path}': {error.strerror}") from None
    is_file_name = path.suffix in (".safetensors", *PYTORCH_SUFFIXES)
    if (
        isinstance(place, str)
        and not is_file_name
        and re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", place)
    ):
        return HubFolder(place, revision)
    raise Error(f"cannot read '{place}': there is no such file or folder")


def open_model(place: Folder | Path) -> tuple[dict[str, Lazy], dict[str, Any] | None]:
    """A model's tensors, and the configuration that was saved with them, if there is one."""
    if isinstance(place, Folder):
        config, stored = place.read_json(CONFIG), place.open(MODEL_FILES)
    elif place.name in MODEL_FILES:
        folder = Folder(str(place.parent))
        config, stored = folder.read_json(CONFIG), folder.open((place.name,))
    else:
        config, stored = None, open_file(place)
    if config and config.get("quantization_config"):
        raise Error(f"{describe(place)} holds a quantized model: give its unquantized weights")
    return stored, config


def describe(place: Folder | Path) -> str:
    return f"'{place.name if isinstance(place, Folder) else place}'"
