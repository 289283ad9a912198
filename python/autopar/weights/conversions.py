"""Applies the conversions of transformers and peft lazily, so that each holds only its tensors."""

import copy
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch

from ..errors import Error
from .flow import Flow, connected
from .lazy import Lazy, list_names, meta_like

Tensors = dict[str, torch.Tensor]


class Conversion(NamedTuple):
    """Makes some tensors from some others."""

    inputs: list[str]
    # On the meta device.
    outputs: Tensors
    run: Callable[[Tensors], Tensors]

    def defer(self, sources: Mapping[str, Lazy]) -> dict[str, Lazy]:
        def make(name: str) -> torch.Tensor:
            return self.run({key: sources[key].make() for key in self.inputs})[name]

        keys = tuple(key for name in self.inputs for key in sources[name].keys)
        return {
            name: Lazy(like, functools.partial(make, name), keys)
            for name, like in self.outputs.items()
        }


def split(
    function: Callable[[Tensors], Tensors], state: Mapping[str, torch.Tensor]
) -> list[Conversion]:
    """Splits a conversion of a state dictionary into independent ones, by a dry run."""
    likes = {name: meta_like(tensor) for name, tensor in state.items()}
    with Flow(likes) as flow:
        outputs = function(dict(likes))
    origins = {name: flow.origins(tensor) for name, tensor in outputs.items()}
    positions = {name: position for position, name in enumerate(state)}
    conversions = []
    for group in connected(origins):
        inputs = sorted(
            {str(x) for name in group for x in origins[name]}, key=positions.__getitem__
        )
        run = function
        if len(inputs) == 1 and all(outputs[name] is likes[inputs[0]] for name in group):
            run = functools.partial(_rename, inputs[0], group)
        conversions.append(Conversion(inputs, {name: outputs[name] for name in group}, run))
    # Every process must find the same order, whatever order `function` gives.
    return sorted(conversions, key=lambda each: [positions[name] for name in each.inputs])


def _rename(old: str, new: list[str], tensors: Tensors) -> Tensors:
    return dict.fromkeys(new, tensors[old])


def as_loaded(
    model: Any, stored: Mapping[str, Lazy], wanted: Mapping[str, torch.Tensor]
) -> dict[str, Lazy]:
    """The stored tensors, in the names and shapes that `from_pretrained` would give them."""
    from transformers import conversion_mapping
    from transformers import core_model_loading as loading

    transforms = conversion_mapping.get_model_conversion_mapping(model)
    renamings = [x for x in transforms if isinstance(x, loading.WeightRenaming)]
    converters = [x for x in transforms if isinstance(x, loading.WeightConverter)]
    scope = model.base_model_prefix, dict(wanted)
    found: dict[str, Lazy] = {}
    # By the name of its first result: a converter, and the pattern that each of its keys matched.
    pending: dict[str, tuple[Any, dict[str, str]]] = {}
    for key in sorted(stored, key=loading.dot_natural_key):
        name, pattern = loading.rename_source_key(key, renamings, converters, *scope)
        if name not in wanted:
            name, pattern = loading.rename_source_key(key, [], [], *scope)
        if name in wanted and pattern is None:
            found.setdefault(name, stored[key])
        elif name in wanted and pattern is not None:
            converter = next(x for x in converters[::-1] if pattern in x.source_patterns)
            pending.setdefault(name, (converter, {}))[1][key] = pattern

    for name, (converter, patterns) in pending.items():
        run = functools.partial(_convert, model, converter, name, patterns)
        try:
            outputs = run({key: stored[key].like for key in patterns})
        except Exception as error:
            raise Error(
                f"{list_names(patterns, 4)} cannot be converted to '{name}': {error}"
            ) from None
        found |= Conversion(list(patterns), outputs, run).defer(stored)
    return found


def _convert(
    model: Any, converter: Any, name: str, patterns: dict[str, str], tensors: Tensors
) -> Tensors:
    """Empties `tensors`, so that each is freed once the converter has used it."""
    converter = copy.deepcopy(converter)
    for key, pattern in patterns.items():
        converter.add_tensor(name, key, pattern, functools.partial(tensors.pop, key))
    results = converter.convert(name, model=model, config=model.config)
    return {key: value[0] if isinstance(value, list) else value for key, value in results.items()}
