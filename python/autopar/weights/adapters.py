"""Reads and lays out adapters in the format of peft."""

import contextlib
import copy
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..errors import Error
from .conversions import Conversion, Tensors, split
from .doubts import warn_of_unused
from .folders import ADAPTER_CONFIG, ADAPTER_FILES, Folder
from .lazy import Lazy, meta_like
from .matching import accept, without_prefix
from .modules import adapter_configs, is_instance, is_transformers_model, state_of, without_adapters

_PREFIX = "base_model.model."
# These settings change what an adapter computes, but not its shapes.
_SCALES = ("lora_alpha", "alpha_pattern", "use_rslora", "use_dora")
# These initialisations of LoRA subtract the adapter from the base model's weights.
_CHANGING_THE_BASE = ("pissa", "olora", "corda", "loftq", "lora_ga", "astra")


def has_adapters(model: nn.Module) -> bool:
    """Whether the model itself, rather than a part of it, saves as an adapter."""
    return bool(getattr(model, "peft_config", None))


def require_unchanged_base(model: nn.Module, subject: str) -> None:
    for config in adapter_configs(model).values():
        method = str(getattr(config, "init_lora_weights", ""))
        if method.lower().startswith(_CHANGING_THE_BASE):
            raise Error(
                f"init_lora_weights='{method}' changes the base model's weights, so they cannot "
                f"come from {subject}: load them before peft wraps the model"
            )


def read_adapter(model: Any, folder: Folder, saved: dict[str, Any]) -> dict[int, Lazy]:
    """By id, the tensors of the model's active adapter. `saved` is the folder's configuration."""
    from peft.utils import transformers_weight_conversion as conversion

    adapter = getattr(model, "active_adapter", None)
    adapter = adapter if isinstance(adapter, str) else next(iter(model.peft_config))
    config, subject = model.peft_config[adapter], f"'{folder.name}'"
    _require_same_scales(model, config, saved, f"{folder.find(ADAPTER_CONFIG)}")

    def convert(tensors: Tensors) -> Tensors:
        converted: Tensors = conversion.convert_peft_adapter_state_dict_for_transformers(
            model, config, tensors, adapter
        )
        return converted

    stored, state = folder.open(ADAPTER_FILES), state_of(model)
    names = _stored_names(model, adapter)
    converted = stored
    if not stored.keys() <= names.keys():
        converted = {}
        for part in split(convert, {key: each.like for key, each in stored.items()}):
            converted |= part.defer(stored)
    found: dict[int, dict[str, Lazy]] = {}
    for key, each in converted.items():
        # Besides the adapter, a folder may hold the base model's embeddings.
        name = names.get(key, key if key in state else key.removeprefix(_PREFIX))
        if name in state:
            found.setdefault(id(state[name]), {})[key] = each
    optional = {id(x) for x in state.values()} - {id(state[name]) for name in names.values()}
    accepted = accept(state, found, optional, subject)
    warn_of_unused(None, stored, found, subject)
    return accepted


def _require_same_scales(model: nn.Module, config: Any, saved: dict[str, Any], path: str) -> None:
    import peft
    from peft.utils import transformers_weight_conversion as conversion

    if (method := saved.get("peft_type")) != config.peft_type:
        ours = peft.PeftType(config.peft_type).value
        raise Error(f"{path}: peft_type is {method!r}, but the model's adapter has {ours!r}")
    base = without_adapters(model)
    try:
        theirs = peft.PeftConfig.from_peft_type(**saved)
        if is_transformers_model(base):
            # An adapter for separate experts gets other settings when peft fuses them.
            conversion.convert_peft_config_for_transformers(theirs, base, None)
    except Exception as error:
        raise Error(f"{path}: peft cannot read it: {type(error).__name__}: {error}") from None
    for key in _SCALES:
        stored, own = getattr(theirs, key, None), getattr(config, key, None)
        if (stored or None) != (own or None):
            raise Error(f"{path}: {key} is {stored!r}, but the model's adapter has {own!r}")


def _stored_names(model: Any, adapter: str) -> dict[str, str]:
    """For each key that the adapter's file must hold, the name in the model."""
    parts = lay_out_adapter(model, adapter, embeddings=False)
    if any(len(part.inputs) > 1 for part in parts):
        raise Error(
            f"peft saves only the output of the prompt encoder of '{adapter}', so its weights "
            "cannot come from an adapter's folder"
        )
    return {key: name for part in parts for key in part.outputs for name in part.inputs}


def lay_out_adapter(model: Any, adapter: str, embeddings: bool | str = "auto") -> list[Conversion]:
    """How the tensors of the adapter's file come from the model's."""
    import peft

    state = state_of(model)
    prefix = "" if is_instance(model, "peft.peft_model", "PeftModel") else _PREFIX
    is_prompt = model.peft_config[adapter].is_prompt_learning

    def select(tensors: Tensors) -> Tensors:
        chosen = peft.get_peft_model_state_dict(
            model,
            tensors,
            adapter,
            save_embedding_layers=embeddings,  # type: ignore[arg-type]
        )
        if is_prompt:
            del chosen["prompt_embeddings"]
        return {prefix + key: tensor for key, tensor in chosen.items()}

    if not is_prompt:
        return split(select, state)
    inputs = [name for name in state if name.startswith(f"prompt_encoder.{adapter}.")]
    zeros = {name: torch.zeros_like(state[name], device="cpu") for name in inputs}
    run = functools.partial(_encode_prompt, model, adapter)
    prompt = Conversion(inputs, {key: meta_like(x) for key, x in run(zeros).items()}, run)
    with _encoder_holding(model, adapter, zeros):
        return [*split(select, state), prompt]


def _encode_prompt(model: Any, adapter: str, tensors: Tensors) -> Tensors:
    """peft saves the output of the prompt encoder, which is small, rather than its weights."""
    with _encoder_holding(model, adapter, tensors):
        return {"prompt_embeddings": model.get_prompt_embedding_to_save(adapter)}


@contextlib.contextmanager
def _encoder_holding(model: Any, adapter: str, tensors: Tensors) -> Iterator[None]:
    own, tokens = model.prompt_encoder[adapter], model.prompt_tokens[adapter]
    encoder = copy.deepcopy(own)
    encoder.load_state_dict(without_prefix(tensors, f"prompt_encoder.{adapter}."), assign=True)
    model.prompt_encoder[adapter] = encoder
    model.prompt_tokens[adapter] = torch.arange(len(tokens), device="cpu")
    try:
        yield
    finally:
        model.prompt_encoder[adapter], model.prompt_tokens[adapter] = own, tokens


def write_adapter_config(model: Any, adapter: str, folder: Path) -> None:
    config, base = copy.deepcopy(model.peft_config[adapter]), without_adapters(model)
    config.inference_mode = True
    config.base_model_name_or_path = (
        config.base_model_name_or_path or vars(base).get("name_or_path") or None
    )
    origin = {"base_model_class": type(base).__name__, "parent_library": type(base).__module__}
    config.save_pretrained(str(folder), auto_mapping_dict=None if config.task_type else origin)
