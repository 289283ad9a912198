"""Finds a model's tensors among stored ones, and says what does not fit."""

import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import nn

from ..errors import Error
from .conversions import as_loaded
from .lazy import Lazy, list_names, list_some, widened
from .modules import names_by_id, outermost_transformers_models, state_of

# The model's tensors and the stored ones, under names that can be compared.
_Reading = tuple[dict[str, torch.Tensor], Mapping[str, Lazy]]

_WRAPPERS = re.compile(r"(?<![^.])(_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)\.")
# Published base models often lack these parts, as only some heads use them.
_OPTIONAL = r"(^|\.)(pooler\.|mask_token$|masked_spec_embed$)"


def bare(name: str) -> str:
    """The name without what PyTorch's wrappers add inside it."""
    return _WRAPPERS.sub("", name)


def match(
    models: list[nn.Module], stored: Mapping[str, Lazy], is_pretrained: bool
) -> dict[int, dict[str, Lazy]]:
    """By a tensor's id, its stored values under each of its names.

    Of all readings of the stored names, the first that finds the most tensors is taken. The order
    matters, as some conversions keep a tensor's name and shape but permute its values.
    """
    stored = {bare(key): each for key, each in stored.items()}
    readings = _literal_readings(models, stored), _converted_readings(models[-1], stored)
    count = len(names_by_id(state_of(models[0])))
    best: dict[int, dict[str, Lazy]] = {}
    for state, found in itertools.chain(*(readings[::-1] if is_pretrained else readings)):
        by_id: dict[int, dict[str, Lazy]] = {}
        for name, tensor in state.items():
            if name in found:
                by_id.setdefault(id(tensor), {})[name] = found[name]
        if len(best := max(best, by_id, key=len)) == count:
            break
    return best


def _converted_readings(model: nn.Module, stored: Mapping[str, Lazy]) -> Iterator[_Reading]:
    for part in outermost_transformers_models(model):
        state = {bare(name): tensor for name, tensor in state_of(part).items()}
        yield state, as_loaded(part, stored, state)


def _literal_readings(models: list[nn.Module], stored: Mapping[str, Lazy]) -> Iterator[_Reading]:
    for model in models:
        state = {bare(name): tensor for name, tensor in state_of(model).items()}
        yield state, stored
        for prefix in prefixes(stored):
            yield state, without_prefix(stored, prefix)
        for prefix in prefixes(state):
            if all(name.startswith(prefix) for name in state):
                yield without_prefix(state, prefix), stored


def prefixes(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(name[: name.index(".") + 1] for name in names if "." in name))


def without_prefix(named: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    return {name.removeprefix(prefix): x for name, x in named.items() if name.startswith(prefix)}


def accept(
    state: dict[str, torch.Tensor],
    found: Mapping[int, Mapping[str, Lazy]],
    optional: Collection[int],
    subject: str,
) -> dict[int, Lazy]:
    """Checks that all tensors but the optional ones were found, and fit."""
    missing, misfits, accepted = [], [], {}
    for key, (name, *_) in names_by_id(state).items():
        own, choices = state[name], list(found.get(key, {}).values())
        if not choices:
            missing += [name] * (key not in optional)
        elif flaws := [flaw for each in choices if (flaw := _misfit(each.like, own))]:
            misfits.append(f"'{name}' {flaws[0]}")
        else:
            accepted[key] = widened(choices[0], own.dtype)
    problems = [f"it lacks {list_names(missing)}"] * bool(missing)
    if problems := problems + [list_some(misfits)] * bool(misfits):
        raise Error(f"{subject} does not fit the model: {'; '.join(problems)}")
    for key in accepted:
        (name, first), *others = found[key].items()
        for other_name, other in others:
            if not _are_equal(first.make(), other.make()):
                raise Error(
                    f"{subject} has different values for '{name}' and '{other_name}', but the "
                    "model ties them: give the second a Parameter of its own"
                )
    return accepted


def _are_equal(first: torch.Tensor, second: torch.Tensor) -> bool:
    second = second.to(first)
    return torch.equal(first, second) or torch.allclose(first, second, 0, 0, equal_nan=True)


def _misfit(stored: torch.Tensor, own: torch.Tensor) -> str | None:
    if stored.shape != own.shape:
        return f"has the shape {list(stored.shape)} instead of {list(own.shape)}"
    is_quantized = stored.itemsize == 1 or not stored.is_floating_point()
    if stored.dtype != own.dtype and own.is_floating_point() and is_quantized:
        return f"has the dtype {stored.dtype} instead of {own.dtype}"
    return None


def new_heads(model: nn.Module, config: dict[str, Any], found: Collection[int]) -> set[int]:
    """The ids of the tensors that a folder with this configuration need not hold."""
    heads: set[int] = set()
    other_models: set[int] = set()
    for part in outermost_transformers_models(model):
        state = state_of(part)
        if any(id(tensor) in found for tensor in state.values()):
            is_same_class = type(part).__name__ in _as_list(config.get("architectures"))
            body = part if is_same_class else part.base_model
            heads |= names_by_id(state_of(model)).keys() - names_by_id(state_of(body)).keys()
            heads |= {id(x) for name, x in state.items() if re.search(_OPTIONAL, name)}
        else:
            other_models |= {id(x) for x in state.values() if x.is_meta}
    return heads - other_models


def never_saved(model: nn.Module) -> set[int]:
    """The ids of the tensors that transformers does not expect in a file, such as sinusoids."""
    return {
        id(tensor)
        for part in outermost_transformers_models(model)
        for name, tensor in state_of(part).items()
        if matches(part._keys_to_ignore_on_load_missing or (), name)
        or name in (part._keys_to_ignore_on_save or ())
    }


def matches(patterns: Iterable[str], name: str) -> bool:
    return any(re.search(pattern, name) for pattern in patterns)


def _as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]
