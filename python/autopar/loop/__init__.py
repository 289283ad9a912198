"""Trains a PyTorch model with its own optimizer, in the user's own loop."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .. import files, local_batches
from ..compiler import Strategy
from ..engine import Placement
from ..errors import Error

if TYPE_CHECKING:
    import torch

    from .trainer import ModelTrainer


def parallelize(
    model: torch.nn.Module,
    optimizer: torch.optim.Optimizer | Sequence[torch.optim.Optimizer],
    strategy: Strategy = None,
    *,
    loss: Callable[[Any, dict[str, torch.Tensor]], Any] | None = None,
    clip_norm: float | None = None,
    pad: Mapping[str, float] | None = None,
    weights: Mapping[str, Any] | files.StrPath | None = None,
    init: Callable[[torch.nn.Module], Any] | None = None,
    batches: str = "global",
    outputs: Sequence[str] = (),
    transport: str | None = None,
    timeout: float | None = None,
    gpu: int | None = None,
) -> ModelTrainer:
    """Returns a `Trainer` that imports and compiles at the first batch of each shape.

    The planner fills in what `strategy` leaves unset. `loss(model, batch)` replaces the call
    `model(**batch)`. `clip_norm` clips the gradients' global norm. `pad` maps inputs to the values
    that pad them to a few shapes. `weights` replaces the model's own, and `init` initialises a
    module on the meta device. With `batches="local"` each process passes only its own rows.
    `outputs` names tensors that every call returns. The rest is as in `Trainer`.

    Leaving its `with` block, or `sync()`, writes the weights back into the model, and the state
    into the optimizer.
    """
    try:
        from .host import Host
        from .optimizer_state import OptimizerState
        from .padding import Padder
        from .programs import Programs
        from .session import Session
        from .strategies import Strategies
        from .trainer import ModelTrainer
    except ModuleNotFoundError as error:
        raise Error(f"parallelize needs PyTorch: {error}") from error

    placement, is_local = (
        Placement.checked(transport, timeout, gpu),
        local_batches.is_local(batches),
    )
    optimizers = OptimizerState(optimizer)
    programs = Programs(model, loss, optimizers, init)
    strategies = Strategies(strategy, programs.model, placement, clip_norm, is_local=is_local)
    padder = Padder(pad, programs.model)
    host = Host(programs, weights, init, strategies.seed)
    session = Session(programs, host, optimizers, strategies)
    return ModelTrainer(session, padder, outputs, is_local=is_local)
