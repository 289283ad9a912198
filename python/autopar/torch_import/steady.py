"""Makes a model's random ops deterministic, in the same way for PyTorch and for the importer."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from .dispatch import Op, eagerly
from .failures import Refusal
from .inplace import by_name
from .tape import leaves, mapped

_RATES = ("dropout_p", "dropout")
# In ops with these suffixes, the first operand gives only a shape.
_FILLS = ("_like", "_")


def without_dropout(op: Op, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The arguments, with a rate of 0."""
    names = (*_RATES, "p") if "dropout" in op.__name__ else _RATES
    if torch.Tag.nondeterministic_seeded not in op.tags:
        return args, kwargs
    named = {key: 0.0 if key in names else x for key, x in by_name(op, args, kwargs).items()}
    return list(named.values())[: len(args)], {key: named[key] for key in kwargs}


def is_draw(op: Op) -> bool:
    """Whether the op is random, and no dropout."""
    has_rate = "dropout" in op.__name__ or any(x.name in _RATES for x in op._schema.arguments)
    return torch.Tag.nondeterministic_seeded in op.tags and not has_rate


def fixed_draw(
    op: Op, args: Sequence[Any], kwargs: dict[str, Any], admit: Callable[[torch.Tensor], Any]
) -> Any:
    """Returns the same numbers each time. `admit` converts them to a real or a fake tensor."""
    operands = leaves(torch.Tensor, args, kwargs)
    if len(operands) > op._opname.endswith(_FILLS):
        raise Refusal(
            f"verify cannot make {op} draw PyTorch's numbers: verify the imported program instead"
        )
    with eagerly(), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        examples, keywords = mapped(
            torch.Tensor, lambda x: torch.empty(x.shape, dtype=x.dtype), args, kwargs
        )
        drawn = op(*examples, **{**keywords, "device": "cpu"} if "device" in keywords else keywords)
    result = admit(drawn).to(operands[0].device if operands else kwargs.get("device"))
    return args[0].copy_(result) if op._schema.is_mutable else result
