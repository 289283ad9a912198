"""Loads a Hugging Face folder for a program, whose model is known only from the folder."""

import importlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from .. import files
from ..errors import Error
from . import folders, matching
from .buffers import open_buffers
from .conversions import as_loaded
from .doubts import warn_of_unused
from .lazy import Lazy, LazyWeights
from .modules import slots_of


def open_for_state(
    path: files.StrPath, state: Sequence[tuple[Sequence[str], str, Sequence[int]]]
) -> Mapping[str, torch.Tensor] | None:
    """A lazy mapping with the program's parameters, buffers and constants.

    `state` has the names, dtype and shape of each. The result is None if transformers does not know
    the model of the config.json in or beside `path`, or adds nothing to the names in the files.
    """
    path = files.as_path(path)
    folder = path if path.is_dir() else path.parent
    wanted: dict[str, torch.Tensor] = {}
    for names, dtype, shape in state:
        like = torch.empty(tuple(shape), dtype=getattr(torch, dtype), device="meta")
        wanted |= dict.fromkeys(names, like)
    if not path.exists() or (chosen := _choose_model(folder, wanted)) is None:
        return None
    model, prefix = chosen
    place = folders.locate(path)
    (stored, _), subject = folders.open_model(place), folders.describe(place)

    inner = matching.without_prefix({matching.bare(name): x for name, x in wanted.items()}, prefix)
    try:
        values = as_loaded(model, stored, inner)
    except Error as error:
        raise Error(f"{subject} does not fit the model: {error}") from None
    buffers = open_buffers(model, None, 0)
    for name, store, key in slots_of(model):
        if isinstance(buffer := buffers.get(id(store[key])), Lazy):
            values.setdefault(name, buffer)
    found: dict[int, dict[str, Lazy]] = {}
    for name, like in inner.items():
        if name in values:
            found.setdefault(id(like), {})[name] = values[name]
    is_complete = all(id(like) in found for like in wanted.values())
    if not is_complete and all(
        x.keys == (name,) for each in found.values() for name, x in each.items()
    ):
        return None
    accepted = matching.accept(wanted, found, (), subject)
    warn_of_unused(model, stored, found, subject)
    return LazyWeights({name: accepted[id(like)] for name, like in wanted.items()})


def _choose_model(folder: Path, wanted: Mapping[str, torch.Tensor]) -> tuple[Any, str] | None:
    """The meta model that has most of the names, and the prefix that the program puts on them."""
    names = [matching.bare(name) for name in wanted]
    best, most = None, 0
    for model in _meta_models(folder):
        own = {name for name, _, _ in slots_of(model)} | model.state_dict().keys()
        for prefix in ("", *matching.prefixes(names)):
            count = sum(x.startswith(prefix) and x.removeprefix(prefix) in own for x in names)
            if count > most:
                best, most = (model, prefix), count
        if most == len(names):
            break
    return best


def _meta_models(folder: Path) -> Iterator[Any]:
    """The model that the configuration names, and then those with the family's other heads."""
    if not (folder / folders.CONFIG).is_file():
        return
    try:
        import transformers

        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        family = importlib.import_module(type(config).__module__.rpartition(".")[0])
    except Exception:
        return
    saved = config.architectures or []
    for name in sorted(dir(family), key=lambda name: name not in saved):
        if not (name in saved or "For" in name or name.endswith("Model")):
            continue
        try:
            kind = getattr(family, name)
            configs = (config, *(getattr(config, key) for key in config.sub_configs))
            own = next(each for each in configs if type(each) is kind.config_class)
            with torch.device("meta"):
                model = kind(own)
        except Exception:
            # This class is no model, or takes another configuration.
            continue
        yield model
