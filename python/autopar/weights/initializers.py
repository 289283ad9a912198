"""Lists the calls that initialise a model, in the order in which building it makes them."""

import functools
import inspect
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn.utils import parametrize

from ..errors import Error, describe_type
from .modules import adapter_configs, is_instance, is_transformers_model, without_adapters

Init = Callable[[nn.Module], object]


class Initializer(NamedTuple):
    # What messages call it. It also seeds the call's random numbers.
    label: str
    # The call may set any tensor in this module or below it.
    module: nn.Module
    call: Callable[[], object]
    # A model ties its weights after it has initialised them.
    is_after_tying: bool = False


def list_initializers(model: nn.Module, init: Init | None) -> list[Initializer]:
    if init is not None and not callable(init):
        raise Error(f"init must be a function that takes a module, not {describe_type(init)}")
    found = list(_building(without_adapters(model), "", set(), set()))
    configs = adapter_configs(model)
    modules = list(_children_first(model, "", set()))
    for path, module in modules:
        for adapter, config in configs.items():
            found += _adapter_initializers(path, module, adapter, config)
    if init is not None:
        found += [
            Initializer(_label("init", path), module, functools.partial(init, module), True)
            for path, module in modules
        ]
    return found + list_derivations(model)


def list_derivations(model: nn.Module) -> list[Initializer]:
    """The calls with which peft computes tensors from those of the base model."""
    found: list[Initializer] = []
    for path, module in model.named_modules():
        for call in _derivations(module):
            found.append(Initializer(_label("peft's initialisation", path), module, call, True))
    return found


def _label(function: str, path: str) -> str:
    return f"{function} of '{path}'" if path else f"{function} of the model"


def _children(module: nn.Module, path: str) -> list[tuple[str, nn.Module]]:
    return [(f"{path}.{name}" if path else name, child) for name, child in module.named_children()]


def _children_first(module: nn.Module, path: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    if id(module) not in seen:
        seen.add(id(module))
        for child_path, child in _children(module, path):
            yield from _children_first(child, child_path, seen)
        yield path, module


def _building(module: Any, path: str, built: set[int], claimed: set[int]) -> Iterator[Initializer]:
    """`claimed` holds the modules that an inner model of transformers has initialised."""
    if id(module) in built:
        return
    built.add(id(module))
    for child_path, child in _children(module, path):
        yield from _building(child, child_path, built, claimed)
    yield from _reset(path, module)
    if is_transformers_model(module):
        for part_path, part in _children_first(module, path, claimed):
            call = functools.partial(module._init_weights, part)
            yield Initializer(_label("_init_weights", part_path), part, call)


def _reset(path: str, module: nn.Module) -> list[Initializer]:
    for name in ("reset_parameters", "_reset_parameters"):
        if callable(getattr(type(module), name, None)):
            try:
                inspect.signature(getattr(module, name)).bind()
            except TypeError:
                continue
            call = getattr(module, name)
            if parametrize.is_parametrized(module):
                call = functools.partial(_reset_parametrized, module, name)
            return [Initializer(_label(name, path), module, call)]
    return []


def _reset_parametrized(module: Any, method: str) -> None:
    """A parametrization, such as weight norm, starts from the plain module's initial tensor."""
    starts = {}
    for name in module.parametrizations:
        like = getattr(module, name)
        starts[name] = torch.full(like.shape, math.nan, dtype=like.dtype)
    plain: Any = object.__new__(parametrize.type_before_parametrizations(module))
    vars(plain).update(vars(module), _parameters=module._parameters | starts)
    getattr(plain, method)()
    for name, chain in module.parametrizations.items():
        values = starts[name]
        for link in reversed(chain):
            values = link.right_inverse(values) if hasattr(link, "right_inverse") else values
        if chain.is_tensor:
            chain.original.copy_(values)
        else:
            for index, value in enumerate(values):
                getattr(chain, f"original{index}").copy_(value)


def _adapter_initializers(path: str, module: Any, adapter: str, config: Any) -> list[Initializer]:
    """Methods that are not listed get no initialiser, so their tensors are refused."""

    def resets(part_path: str, part: nn.Module) -> list[Initializer]:
        parts = _children_first(part, part_path, set())
        return [each for pair in parts for each in _reset(*pair)]

    label = _label(f"peft's initialisation of '{adapter}'", path)
    if config.peft_type == "LORA" and is_instance(module, "peft.tuners.lora", "LoraLayer"):
        if config.init_lora_weights not in (True, False, "gaussian"):
            return []
        call = functools.partial(module.reset_lora_parameters, adapter, config.init_lora_weights)
        found = []
        for name in ("lora_A", "lora_B"):
            if adapter in getattr(module, name):
                found += resets(f"{path}.{name}.{adapter}", getattr(module, name)[adapter])
        return [*found, Initializer(label, module, call)]
    if config.peft_type == "IA3" and is_instance(module, "peft.tuners.ia3", "IA3Layer"):
        call = functools.partial(module.reset_ia3_parameters, adapter)
        return [Initializer(label, module, call)] if config.init_ia3_weights else []
    if config.is_prompt_learning and is_instance(module, "peft.peft_model", "PeftModel"):
        is_random = getattr(config, "prompt_tuning_init", "RANDOM") == "RANDOM"
        if is_random and not getattr(config, "init_weights", None):
            return resets(f"prompt_encoder.{adapter}", module.prompt_encoder[adapter])
    return []


def _derivations(module: Any) -> Iterator[Callable[[], object]]:
    if is_instance(module, "peft.utils.other", "ModulesToSaveWrapper"):
        for copy in module.modules_to_save.values():
            yield functools.partial(_copy_module, module.original_module, copy)
    elif is_instance(module, "peft.tuners.lora", "LoraLayer"):
        for adapter in module.lora_magnitude_vector:
            yield functools.partial(_measure_magnitude, module, adapter)
    elif is_instance(module, "peft.tuners.trainable_tokens", "TrainableTokensLayer"):
        for adapter in module.trainable_tokens_delta:
            yield functools.partial(_copy_tokens, module, adapter)


def _copy_module(original: nn.Module, copy: nn.Module) -> None:
    tensors = dict(original.named_parameters()) | dict(original.named_buffers())
    for name, tensor in (*copy.named_parameters(), *copy.named_buffers()):
        if name in tensors:
            tensor.copy_(tensors[name])


def _measure_magnitude(layer: Any, adapter: str) -> None:
    if adapter in layer.lora_A:
        down, up = layer.lora_A[adapter].weight, layer.lora_B[adapter].weight
    else:
        down, up = layer.lora_embedding_A[adapter], layer.lora_embedding_B[adapter]
    layer.lora_magnitude_vector[adapter].update_layer(
        base_layer=layer.get_base_layer(), lora_A=down, lora_B=up, scaling=layer.scaling[adapter]
    )


def _copy_tokens(layer: Any, adapter: str) -> None:
    rows = layer.get_base_layer().weight[layer.token_indices[adapter]]
    layer.trainable_tokens_delta[adapter].copy_(rows)
    if adapter in layer.trainable_tokens_original:
        layer.trainable_tokens_original[adapter].copy_(rows)
