"""Makes traceable, for the time of an import, what PyTorch's own modules do in Python."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch.nn.modules.batchnorm import _BatchNorm


@contextlib.contextmanager
def with_traceable_averages(model: torch.nn.Module) -> Iterator[None]:
    """A batch norm with momentum=None reads its count into Python, which tracing cannot follow.

    With momentum 1 it leaves the batch's own statistics, which a hook blends with the old ones.
    """
    previous: list[torch.Tensor] = []

    def remember(norm: Any, *_: Any) -> None:
        previous[:] = (norm.running_mean.clone(), norm.running_var.clone()) if norm.training else ()

    def blend(norm: Any, *_: Any) -> None:
        for latest, old in zip((norm.running_mean, norm.running_var), previous, strict=False):
            latest.copy_(old + (latest - old) / norm.num_batches_tracked)

    with contextlib.ExitStack() as undo:
        for norm in model.modules():
            is_tracked = isinstance(norm, _BatchNorm) and norm.training and norm.track_running_stats
            if is_tracked and norm.momentum is None:
                undo.callback(setattr, norm, "momentum", None)
                vars(norm)["momentum"] = 1.0
                undo.enter_context(norm.register_forward_pre_hook(remember))
                undo.enter_context(norm.register_forward_hook(blend, prepend=True))
        yield


@contextlib.contextmanager
def without_conversions(model: torch.nn.Module) -> Iterator[None]:
    """`module.to(...)` in a forward pass replaces weights, even by equal ones, which tracing
    cannot follow. One that changes nothing is skipped."""

    def convert(path: str, module: torch.nn.Module, function: Any, recurse: bool = True) -> Any:
        for members in (module.named_parameters, module.named_buffers):
            for name, tensor in members(path, recurse):
                if (function(tensor).dtype, function(tensor).device) != (
                    tensor.dtype,
                    tensor.device,
                ):
                    raise TypeError(f"it converts '{name}' as it runs: do that before importing it")
        return module

    with contextlib.ExitStack() as undo:
        for path, module in model.named_modules():
            vars(module)["_apply"] = functools.partial(convert, path, module)
            undo.callback(vars(module).pop, "_apply", None)
        yield


@contextlib.contextmanager
def as_if_compiling() -> Iterator[None]:
    """Models avoid control flow that depends on the data if `torch.compiler` says so."""
    with contextlib.ExitStack() as undo:
        for flag in ("_is_compiling_flag", "_is_exporting_flag"):
            undo.callback(setattr, torch.compiler, flag, getattr(torch.compiler, flag))
            setattr(torch.compiler, flag, True)
        yield
