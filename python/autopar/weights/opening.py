"""Decides where each of a model's tensors gets its first value."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from .. import files
from ..errors import Error, describe_type
from ..torch_import.arguments import bare_model
from . import adapters, folders, matching
from .doubts import warn, warn_of_another_type, warn_of_stray_memory, warn_of_unused
from .folders import Folder
from .initial import UNSET, InitialValues, real_tensors
from .initializers import Init, list_derivations
from .lazy import Lazy, LazyWeights, held, list_names
from .modules import (
    broken_ties,
    names_by_id,
    require_module,
    state_of,
    without_adapters,
)
from .stored import open_mapping

_TIE_AGAIN = "should be tied: call model.tie_weights() before the optimizer is made"


def open_weights(
    model: nn.Module,
    weights: Mapping[str, Any] | files.StrPath | None = None,
    init: Init | None = None,
    seed: int = 0,
) -> Mapping[str, torch.Tensor]:
    """A mapping with the names of `model.state_dict()`, which makes a full tensor at each look-up.

    `weights` is a mapping, a file, a Hugging Face or peft folder, or a name on the hub. What it
    need not hold comes from the model or, on the meta device, from the model's initialisation.
    """
    require_module(model)
    state = state_of(model)
    if isinstance(weights, Mapping):
        loaded = _read(model, open_mapping(weights), None, "the mapping of weights")
    elif isinstance(weights, str | os.PathLike):
        loaded = _read_place(bare_model(model), folders.locate(weights))
    elif weights is None:
        loaded = {}
    else:
        raise Error(
            f"weights must be a mapping, a path or a name on the hub, not {describe_type(weights)}"
        )
    values = _complete(model, state, loaded, init, seed)
    return LazyWeights({name: values[id(tensor)] for name, tensor in state.items()})


def _read_place(model: nn.Module, place: Folder | Path) -> dict[int, Lazy]:
    if isinstance(place, Path) and place.name in folders.ADAPTER_FILES:
        place = Folder(str(place.parent))
    subject = folders.describe(place)
    if isinstance(place, Path) or (saved := place.read_json(folders.ADAPTER_CONFIG)) is None:
        return _read(model, *folders.open_model(place), subject)
    has_base = place.holds(folders.MODEL_FILES)
    if not adapters.has_adapters(model):
        if not has_base:
            raise Error(
                f"{subject} holds an adapter, but the model has none: wrap it first, with "
                f"peft.get_peft_model(model, peft.PeftConfig.from_pretrained({subject}))"
            )
        warn(f"{subject} also holds an adapter, which the model does not use")
        return _read(model, *folders.open_model(place), subject)

    adapter = adapters.read_adapter(model, place, saved)
    base = state_of(without_adapters(model)).values()
    if not has_base and not any(x.is_meta and id(x) not in adapter for x in base):
        return adapter
    origin = place if has_base else _locate_base(saved, subject)
    return _read(model, *folders.open_model(origin), folders.describe(origin), adapter)


def _locate_base(saved: dict[str, Any], subject: str) -> Folder | Path:
    name, revision = saved.get("base_model_name_or_path"), saved.get("revision")
    if not name or not isinstance(name, str):
        raise Error(
            f"the base model is on the meta device, and the {folders.ADAPTER_CONFIG} of {subject} "
            "has no base_model_name_or_path that says where its weights are"
        )
    try:
        return folders.locate(name, revision)
    except Error as error:
        raise Error(f"the base model of the adapter {subject}: {error}") from None


def _read(
    model: nn.Module,
    stored: dict[str, Lazy],
    config: dict[str, Any] | None,
    subject: str,
    adapter: Mapping[int, Lazy] = {},
) -> dict[int, Lazy]:
    """By id, the stored tensors. Those of `adapter` take precedence."""
    base, state = without_adapters(model), state_of(model)
    try:
        found = matching.match(
            [model] if base is model else [model, base], stored, config is not None
        )
    except Error as error:
        raise Error(f"{subject} does not fit the model: {error}") from None
    names = names_by_id(state)
    of_adapters = names.keys() - names_by_id(state_of(base)).keys()
    if not of_adapters & found.keys():
        adapters.require_unchanged_base(model, subject)
    if found and (untied := [x for x, own in broken_ties(base).items() if id(own) not in found]):
        raise Error(f"{subject} lacks {list_names(untied)}, which {_TIE_AGAIN}")
    unsaved = matching.never_saved(base)
    heads = set() if config is None else matching.new_heads(base, config, found) - unsaved
    # A file with some of the adapters' tensors is meant to have all.
    optional = set() if of_adapters & found.keys() else of_adapters
    optional |= heads | unsaved | adapter.keys()
    rest = {key: choices for key, choices in found.items() if key not in adapter}
    loaded = matching.accept(state, rest, optional, subject) | dict(adapter)

    warn_of_unused(base, stored, found, subject)
    warn_of_another_type(base, config or {}, subject)
    new = [each[0] for key, each in names.items() if key in heads and key not in loaded]
    # An adapter's copy of a module takes the place of the original.
    if new := [name for name in new if not (adapter and ".original_module." in name)]:
        warn(f"{subject} lacks {list_names(new, 20)}, which start untrained")
    return loaded


def _complete(
    model: nn.Module,
    state: dict[str, torch.Tensor],
    loaded: dict[int, Lazy],
    init: Init | None,
    seed: int,
) -> dict[int, Lazy]:
    """Adds the tensors that were not loaded."""
    given = real_tensors(model) | {id(x): held(x) for x in state.values() if not x.is_meta} | loaded
    derived = _derived_tensors(model, loaded)
    given = {key: each for key, each in given.items() if key not in derived}
    wanted = {
        each[0]: state[each[0]] for key, each in names_by_id(state).items() if key not in given
    }
    if not wanted:
        if init is not None and not any(x.is_meta for x in model.buffers()):
            warn("init has no effect, as every tensor of the model has its values")
        return given

    base = without_adapters(model)
    warn_of_stray_memory(base, given.keys() - loaded.keys())
    if untied := [name for name, own in broken_ties(base).items() if id(own) not in given]:
        warn(f"the model starts with separate values for {list_names(untied)}, which {_TIE_AGAIN}")
    values = InitialValues(model, init, seed)
    drawn: dict[int, Lazy] = {}
    refused: dict[str, list[str]] = {}
    for name, tensor in wanted.items():
        if isinstance(opened := values.open(tensor, given), Lazy):
            drawn[id(tensor)] = opened
        else:
            refused.setdefault(opened, []).append(name)
    if refused:
        reason, names = next(iter(refused.items()))
        if reason == UNSET:
            raise Error(
                f"no initialiser sets all elements of {list_names(names)}, which the model has on "
                "the meta device: pass weights, or an init function that sets them"
            )
        raise Error(f"cannot initialise {list_names(names)}: {reason}")
    return given | drawn


def _derived_tensors(model: nn.Module, loaded: Mapping[int, Lazy]) -> set[int]:
    """The ids of the tensors that peft has computed from base weights which are now replaced."""
    derived: set[int] = set()
    for derivation in list_derivations(model):
        if any(id(x) in loaded for x in without_adapters(derivation.module).parameters()):
            derived |= {
                id(tensor)
                for name, tensor in state_of(derivation.module).items()
                if name.startswith(
                    ("modules_to_save.", "lora_magnitude_vector.", "trainable_tokens_")
                )
            }
    return derived - loaded.keys()
