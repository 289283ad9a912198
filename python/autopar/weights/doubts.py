"""Warnings about weights that load, but may not be what the user means."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from torch import nn

from ..errors import WeightsWarning
from .lazy import Lazy, list_names
from .matching import matches
from .modules import is_transformers_model, outermost_transformers_models


def warn(message: str) -> None:
    warnings.warn(message, WeightsWarning, stacklevel=4)


def warn_of_unused(
    model: nn.Module | None,
    stored: Iterable[str],
    found: Mapping[int, Mapping[str, Lazy]],
    subject: str,
) -> None:
    used = {key for choices in found.values() for each in choices.values() for key in each.keys}
    # Older versions of transformers saved these buffers, which are now computed.
    patterns = [r"rotary_emb\.inv_freq$", r"(^|\.)position_ids$"]
    for part in outermost_transformers_models(model) if model is not None else ():
        patterns += part._keys_to_ignore_on_load_unexpected or ()
    if unused := [key for key in sorted(stored) if key not in used and not matches(patterns, key)]:
        warn(f"{subject} holds tensors that the model does not use: {list_names(unused, 20)}")


def warn_of_another_type(model: nn.Module, config: dict[str, Any], subject: str) -> None:
    """Gemma has Llama's names and shapes, for example, but reads its norms' weights otherwise."""
    parts: list[Any] = [part for part in model.modules() if is_transformers_model(part)]
    kinds, saved = [part.config.model_type for part in parts], _model_types(config)
    if saved[0] and kinds and not any(kind in saved for kind in kinds):
        warn(f"{subject} holds a model of type {saved[0]}, not {kinds[0]}")


def _model_types(config: dict[str, Any]) -> list[Any]:
    inner = [x for each in config.values() if isinstance(each, dict) for x in _model_types(each)]
    return [config.get("model_type"), *inner]


def warn_of_stray_memory(model: nn.Module, kept: set[int]) -> None:
    """`torch.Tensor(size)` ignores the meta device, and transformers then skips its initialiser."""
    for part in outermost_transformers_models(model):
        stray = [
            name
            for path, module in part.named_modules()
            if type(module).__module__.startswith("transformers.")
            for name, tensor in module.named_parameters(path, recurse=False)
            if id(tensor) in kept and not getattr(tensor, "_is_hf_initialized", False)
        ]
        if stray and any(tensor.is_meta for tensor in part.parameters()):
            warn(
                f"{list_names(stray)} are not on the meta device, and keep values that may never "
                "have been set; to initialise them, call model.to('meta') and model.tie_weights()"
            )
