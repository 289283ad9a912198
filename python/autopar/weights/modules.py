"""Questions about a model's tree of modules. They import neither transformers nor peft."""

import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from ..errors import Error, describe_type


def is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance` for a class of an optional package."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def is_transformers_model(module: nn.Module) -> bool:
    return is_instance(module, "transformers.modeling_utils", "PreTrainedModel")


def outermost_transformers_models(module: nn.Module) -> Iterator[Any]:
    if is_transformers_model(module):
        yield module
    else:
        for child in module.children():
            yield from outermost_transformers_models(child)


def require_module(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise Error(f"the model must be a torch.nn.Module, not {describe_type(model)}")
    for name, store, key in slots_of(model):
        if nn.parameter.is_lazy(store[key]):
            raise Error(f"'{name}' has no shape yet: call the model once, so that it gets one")


def state_of(model: nn.Module) -> dict[str, torch.Tensor]:
    """The model's own parameters and persistent buffers, so that tied names share an object."""
    state = model.state_dict(keep_vars=True)
    return {name: value for name, value in state.items() if isinstance(value, torch.Tensor)}


def names_by_id(state: dict[str, torch.Tensor]) -> dict[int, list[str]]:
    names: dict[int, list[str]] = {}
    for name, tensor in state.items():
        names.setdefault(id(tensor), []).append(name)
    return names


def slots_of(model: nn.Module) -> Iterator[tuple[str, dict[str, Any], str]]:
    """For each parameter and buffer: its name, the dictionary that holds it, and its key there."""
    for path, module in model.named_modules():
        for store in (module._parameters, module._buffers):
            for key, tensor in store.items():
                if tensor is not None:
                    yield f"{path}.{key}" if path else key, store, key


def without_adapters(module: Any) -> nn.Module:
    """The model as it was before peft wrapped it. It shares the tensors, and changes nothing."""
    if is_instance(module, "peft.peft_model", "PeftModel"):
        return without_adapters(module.get_base_model())
    if is_instance(module, "peft.tuners.tuners_utils", "BaseTuner"):
        return without_adapters(module.model)
    if is_instance(module, "peft.tuners.tuners_utils", "BaseTunerLayer"):
        return without_adapters(module.get_base_layer())
    if is_instance(module, "peft.utils.other", "AuxiliaryTrainingWrapper"):
        return without_adapters(module.original_module)
    children = {
        name: None if child is None else without_adapters(child)
        for name, child in module._modules.items()
    }
    is_same = all(child is module._modules[name] for name, child in children.items())
    view: nn.Module = module if is_same else object.__new__(type(module))
    if not is_same:
        vars(view).update(vars(module), _modules=children)
    return view


def broken_ties(model: nn.Module) -> dict[str, torch.Tensor]:
    """The meta tensors that transformers would tie to others, but that are their own.

    `model.to("meta")` and accelerate's `init_empty_weights` undo the ties.
    """
    broken = {}
    for part in outermost_transformers_models(model):
        state = state_of(part)
        for name, leader in getattr(part, "all_tied_weights_keys", {}).items():
            if name in state and state[name].is_meta and state[name] is not state.get(leader):
                broken[name] = state[name]
    return broken


def adapter_configs(model: nn.Module) -> dict[str, Any]:
    """The peft configuration of each of the model's adapters, by the adapter's name."""
    configs: dict[str, Any] = {}
    for module in model.modules():
        configs |= vars(module).get("peft_config") or {}
        configs |= vars(module).get("_peft_config") or {}
    return configs
