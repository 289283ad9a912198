"""Which files `save_pretrained` of transformers or peft would write for a model."""

import contextlib
import copy
import functools
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from ..errors import Error
from . import adapters
from .conversions import Conversion, Tensors, split
from .folders import ADAPTER_FILES
from .modules import is_transformers_model, names_by_id, state_of
from .writing import INDEX, MODEL, write_index


class Layout(NamedTuple):
    # Each conversion of the model's tensors, with the file of each of its results.
    parts: list[tuple[Conversion, dict[str, str]]]
    # Writes the files without tensors. It takes the draft, and the folder that will get its files.
    write_settings: Callable[[Path, Path], None]


def lay_out(model: Any, max_shard_size: int | str) -> Layout:
    limit = _parse_size(max_shard_size)
    if adapters.has_adapters(model):
        parts = []
        for adapter, subfolder in _adapter_folders(model).items():
            for part in adapters.lay_out_adapter(model, adapter):
                file = str(Path(subfolder, ADAPTER_FILES[0]))
                parts.append((part, dict.fromkeys(part.outputs, file)))
        return Layout(parts, functools.partial(_write_adapter_settings, model))

    state = state_of(model)
    if is_transformers_model(model):
        from transformers.core_model_loading import revert_weight_conversion

        conversions = split(functools.partial(revert_weight_conversion, model), _kept(model, state))
    else:
        conversions = split(dict, {x[0]: state[x[0]] for x in names_by_id(state).values()})
    likes = {key: like for part in conversions for key, like in part.outputs.items()}
    places = _shard(likes, limit)

    def write_settings(draft: Path, folder: Path) -> None:
        if is_transformers_model(model):
            _write_configs(model, draft)
        if len(set(places.values())) > 1:
            metadata = {
                "total_parameters": sum(x.numel() for x in model.parameters()),
                "total_size": sum(like.nbytes for like in likes.values()),
            }
            write_index(draft / INDEX, {"metadata": metadata, "weight_map": places})

    parts = [(part, {key: places[key] for key in part.outputs}) for part in conversions]
    return Layout(parts, write_settings)


def _parse_size(size: int | str) -> int:
    if isinstance(size, int) and not isinstance(size, bool) and size > 0:
        return size
    if isinstance(size, str) and (found := re.fullmatch(r"(\d+\.?\d*) *([KMGT])B", size.upper())):
        return int(float(found[1]) * 1000 ** ("KMGT".index(found[2]) + 1))
    raise Error(f"max_shard_size must be a number of bytes or a size such as '5GB', not {size!r}")


def _kept(model: Any, state: Tensors) -> Tensors:
    """The tensors that transformers saves. A tie that the model does not declare is saved twice."""
    from transformers.modeling_utils import remove_tied_weights_from_state_dict

    tokens = {key: torch.zeros(1, device="cpu") for key in names_by_id(state)}
    ignored = model._keys_to_ignore_on_save or ()
    kept = {name: tokens[id(tensor)] for name, tensor in state.items() if name not in ignored}
    with contextlib.suppress(RuntimeError):
        kept = remove_tied_weights_from_state_dict(dict(kept), model)
    return {name: state[name] for name in kept}


def _shard(likes: Tensors, limit: int) -> dict[str, str]:
    numbers, count, size = {}, 0, 0
    for key, like in likes.items():
        if count == 0 or size + like.nbytes > limit:
            count, size = count + 1, 0
        numbers[key], size = count, size + like.nbytes
    return {
        key: MODEL if count == 1 else f"model-{number:05}-of-{count:05}.safetensors"
        for key, number in numbers.items()
    }


def _write_configs(model: Any, draft: Path) -> None:
    config = copy.deepcopy(model.config)
    config.dtype = str(model.dtype).removeprefix("torch.")
    config.architectures = [type(model).__name__]
    if model.is_remote_code():
        from transformers.dynamic_module_utils import custom_object_save

        custom_object_save(model, draft, config=config)
    config.save_pretrained(draft)
    if model.can_generate():
        model.generation_config.save_pretrained(draft)


def _adapter_folders(model: nn.Module) -> dict[str, str]:
    names = list(model.peft_config)  # type: ignore[arg-type]
    is_alone = len(names) == 1 and is_transformers_model(model)
    return {name: "" if name == "default" or is_alone else name for name in names}


def _write_adapter_settings(model: Any, draft: Path, folder: Path) -> None:
    for adapter, subfolder in _adapter_folders(model).items():
        adapters.write_adapter_config(model, adapter, draft / subfolder)
    if hasattr(model, "create_or_update_model_card"):
        if (folder / "README.md").is_file():
            shutil.copyfile(folder / "README.md", draft / "README.md")
        model.create_or_update_model_card(str(draft))
