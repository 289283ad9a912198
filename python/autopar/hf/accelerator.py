"""An `Accelerator` that deals out the data, and leaves the model and the update to autopar."""

from typing import Any, NoReturn

import accelerate  # type: ignore[import-untyped]
import torch
from accelerate.optimizer import AcceleratedOptimizer  # type: ignore[import-untyped]

from ..errors import Error

_REPLACED = ("DEEPSPEED", "FSDP", "MEGATRON_LM", "XLA")


class Accelerator(accelerate.Accelerator):  # type: ignore[misc]
    # What the last compiled step returned, while a training run lasts.
    last_step: dict[str, Any] | None = None

    @classmethod
    def adopt(cls, accelerator: Any) -> None:
        """The trainer makes its accelerator itself, so the class is changed afterwards."""
        if (kind := accelerator.distributed_type.name) in _REPLACED:
            raise Error(
                f"accelerate is set up for {kind}, which the strategy replaces: turn it off"
            )
        accelerator.__class__ = cls
        # The compiled step scales the loss.
        accelerator.scaler = None

    @property
    def precision(self) -> str:
        """Accelerate ignores fp16 on a CPU."""
        is_ignored = self.mixed_precision == "fp16" and not self.native_amp
        return "no" if is_ignored else str(self.mixed_precision)

    def prepare_model(self, model: torch.nn.Module, *_: Any, **__: Any) -> torch.nn.Module:
        self._models.append(model)
        return model

    def prepare_optimizer(self, optimizer: Any, device_placement: bool | None = None) -> Any:
        self._optimizers.append(prepared := _Optimizer(bare_optimizer(optimizer), self))
        return prepared

    def clip_grad_norm_(self, *_: Any, **__: Any) -> torch.Tensor:
        if not self.last_step or "grad_norm" not in self.last_step:
            raise Error("the compiled step clips the gradients: set max_grad_norm instead")
        return torch.tensor(self.last_step["grad_norm"])

    def backward(self, *_: Any, **__: Any) -> NoReturn:
        raise Error(
            "training_step runs its own backward pass, whose gradients the compiled step would not "
            "see: override compute_loss instead, or call super().training_step"
        )


class _Optimizer(AcceleratedOptimizer):  # type: ignore[misc]
    """During a training run, the compiled step has made the update before `step` is called."""

    def __init__(self, optimizer: torch.optim.Optimizer, accelerator: Accelerator) -> None:
        super().__init__(optimizer, device_placement=False)
        self._accelerator = accelerator

    def step(self, closure: Any = None) -> None:
        if self._accelerator.last_step is None:
            super().step(closure)

    @property
    def step_was_skipped(self) -> bool:
        return bool((self._accelerator.last_step or {}).get("skipped"))


def bare_optimizer(optimizer: Any) -> Any:
    while isinstance(optimizer, AcceleratedOptimizer):
        optimizer = optimizer.optimizer
    return optimizer
