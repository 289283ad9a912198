"""Writes a Hugging Face or peft folder from tensors that arrive one at a time."""

import collections
import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path

import torch
from torch import nn

from .. import files
from ..errors import Error
from ..torch_import.arguments import bare_model
from .conversions import Tensors
from .layouts import Layout, lay_out
from .lazy import list_names, plainly
from .modules import names_by_id, require_module, state_of
from .writing import TensorFile, drafting


def save_pretrained(
    model: nn.Module,
    path: files.StrPath,
    names: Collection[str],
    fetch: Callable[[str], torch.Tensor],
    is_writer: bool,
    *,
    others: Mapping[str, torch.Tensor] | None = None,
    max_shard_size: int | str = "50GB",
) -> None:
    """Writes what `model.save_pretrained(path)` would, if the model held the fetched values.

    `fetch` gives the tensors in `names`. The model's other tensors come from `others`, which only
    the writer reads, or else from the model. Every process makes the same calls of `fetch`, also
    if the writer fails; only the writer then raises an error.
    """
    require_module(model)
    folder, others = files.as_path(path), {} if others is None else others
    aliases, state = names_by_id(state_of(model)), state_of(bare_model(model))
    layout = lay_out(bare_model(model), max_shard_size)
    inputs = [name for part, _ in layout.parts for name in part.inputs]

    def alias(name: str, among: Collection[str]) -> str | None:
        return next((x for x in aliases.get(id(state[name]), [name]) if x in among), None)

    names = set(names)
    if lost := [
        x for x in inputs if state[x].is_meta and not (alias(x, names) or alias(x, others))
    ]:
        raise Error(
            f"cannot save {list_names(lost)}: the model has them on the meta device, and the "
            "program does not hold them"
        )
    # A fetch leaves this queue before it starts, so none is made twice.
    fetches = collections.deque(key for name in inputs if (key := alias(name, names)))

    def get(name: str) -> torch.Tensor:
        own = state[name]
        if alias(name, names):
            try:
                value = fetch(fetches.popleft())
            except BaseException:
                fetches.clear()
                raise
        else:
            key = alias(name, others)
            value = own if key is None else others[key]
        if value.shape != own.shape:
            raise Error(
                f"cannot save '{name}': it has the shape {list(value.shape)}, but "
                f"{list(own.shape)} in the model"
            )
        return value.detach().to("cpu", own.dtype)

    failure = None
    if is_writer:
        try:
            with _as_error(folder), plainly():
                _write(folder, layout, get)
        except Error as error:
            failure = error
    while fetches:
        fetch(fetches.popleft())
    if failure is not None:
        raise failure


def _write(folder: Path, layout: Layout, get: Callable[[str], torch.Tensor]) -> None:
    contents: dict[str, Tensors] = {}
    for part, places in layout.parts:
        for key, file in places.items():
            contents.setdefault(file, {})[key] = part.outputs[key]
    with drafting(folder) as draft:
        layout.write_settings(draft, folder)
        opened = {file: TensorFile(draft / file, likes) for file, likes in contents.items()}
        for part, places in layout.parts:
            results = part.run({name: get(name) for name in part.inputs})
            for key, file in places.items():
                opened[file].write(key, results.pop(key).to(part.outputs[key].dtype))


@contextlib.contextmanager
def _as_error(folder: Path) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except FileExistsError:
        raise Error(f"cannot save into '{folder}': it is not a folder") from None
    except OSError as error:
        raise Error(f"cannot save into '{folder}': {error.strerror or error}") from None
    except Exception as error:
        raise Error(f"cannot save into '{folder}': {type(error).__name__}: {error}") from error
