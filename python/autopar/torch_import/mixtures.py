"""Traces the experts of `transformers` as what they compute, and not as how they do it.

Its implementations sort all tokens of the batch, or loop over the chosen experts. A sort would tie
the tokens together, although each one's result depends on that token alone. Only the library's own
code is replaced: an implementation or a `forward` of the user's is traced as it is.
"""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from torch import Tensor

from .. import routing
from .other_mixtures import REPLACEMENTS
from .patching import patched

Function = Callable[..., Any]

_INTERFACE = "transformers.integrations.moe"
_EQUIVALENT = {
    f"{name}_experts_forward"
    for name in ("auto", "batched_mm", "grouped_mm", "sonicmoe", "deepgemm_bf16")
}


def is_stock(function: Any, folder: str) -> bool:
    """Whether the function is written in that folder of `transformers`. A wrapper is not."""
    code, package = (
        getattr(function, "__code__", None),
        inspect.getfile(sys.modules["transformers"]),
    )
    return bool(code and Path(code.co_filename).is_relative_to(Path(package).parent / folder))


def _forward(loop: Function | None, module: Any, *inputs: Tensor, **named: Tensor) -> Tensor:
    """`loop` is the class's own forward, if that is the implementation to stand for."""
    signature = inspect.signature(loop or sys.modules[_INTERFACE].batched_mm_experts_forward)
    tokens, choices, weights = signature.bind(module, *inputs, **named).args[1:]
    if loop or getattr(module, "_is_expert_parallel", False):
        # The number after the last expert's stands for none.
        is_none = choices == module.num_experts
        choices, weights = choices.masked_fill(is_none, 0), weights.masked_fill(is_none, 0)
    name, activation = "gate_up_proj", module._apply_gate
    if not getattr(module, "has_gate", True):
        name, activation = "up_proj", module.act_fn
    elif loop and "_apply_gate" not in loop.__code__.co_names:
        activation = functools.partial(sys.modules[_INTERFACE]._default_apply_gate, module)
    up, down = getattr(module, name), module.down_proj
    experts = routing.Experts(
        *((up.mT, down.mT) if module.is_transposed else (up, down)), activation
    )
    if module.has_bias:
        up_bias = getattr(module, f"{name}_bias")
        experts = experts._replace(up_bias=up_bias, down_bias=module.down_proj_bias)
    if getattr(module, "has_post_expert_norm", False):
        experts = experts._replace(norm=module._apply_post_expert_norm)
    return routing.in_type(experts.mix(tokens, choices, weights), tokens.dtype)


def _choose(original: Function, interface: Any, name: str | None, default: Function) -> Function:
    chosen: Function = original(interface, name, default)
    if is_stock(chosen, "integrations") and chosen.__code__.co_name in _EQUIVALENT:
        return functools.partial(_forward, None)
    if chosen is default and is_stock(chosen, "models"):
        return functools.partial(_forward, chosen)
    return chosen


@contextlib.contextmanager
def with_experts_recognized() -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        if interface := getattr(sys.modules.get(_INTERFACE), "ExpertsInterface", None):
            undo.enter_context(patched(interface, "get_interface", _choose))
        for family, replacements in REPLACEMENTS.items():
            file = sys.modules.get(f"transformers.models.{family}.modeling_{family}")
            methods = [(getattr(file, kind, None), name) for kind, name in replacements]
            # The methods of a family work together, so all are replaced or none.
            if file and all(is_stock(getattr(*method, None), "models") for method in methods):
                for method, replacement in zip(methods, replacements.values(), strict=True):
                    undo.enter_context(patched(*method, replacement))
        yield
