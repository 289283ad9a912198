"""Runs a trainer's batches through `parallelize`, while one `train` or `evaluate` lasts."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import torch
import transformers

from ..compiler import get_targets
from ..errors import Error
from ..loop import parallelize
from ..loop.padding import Checked
from ..loop.trainer import ModelTrainer
from . import processes
from .accelerator import bare_optimizer
from .arguments import make_strategy
from .objective import Batch, Objective, Recount
from .probing import Freedoms, find_freedoms


class Job:
    # Without a __dict__, an import that looks through the trainer does not look in here.
    __slots__ = (
        "_clip_norm",
        "_freedoms",
        "_is_accumulating",
        "_merged",
        "_objective",
        "_owner",
        "_parallel",
        "extra_state",
        "is_open",
    )

    def __init__(self, owner: Any) -> None:
        self._owner, self._objective = owner, Objective(owner)
        self._parallel: ModelTrainer | None = None
        self._freedoms = Freedoms({}, None)
        # The most calls in one update, or 0 while it only evaluates.
        self._merged = 0
        self._clip_norm, self._is_accumulating = math.inf, False
        # What the next run takes over, of the state that the model and the optimizer do not hold.
        self.extra_state: dict[str, torch.Tensor] = {}
        self.is_open = False

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """After the outermost block, the model and the optimizer are up to date and unwatched."""
        if self.is_open:
            yield
            return
        self.is_open = True
        try:
            yield
            self._stop(masters=False)
        except BaseException as error:
            if self._parallel:
                self._parallel.__exit__(type(error), error)
            raise
        finally:
            self._parallel, self._merged, self.is_open = None, 0, False
            # Only counters outlast a run. Masters would undo later changes to the weights.
            self.extra_state = {k: x for k, x in self.extra_state.items() if k.startswith("ap.")}

    def sync(self) -> None:
        if self._parallel:
            self._parallel.sync()

    def fetch_extra_state(self, *, masters: bool = True) -> dict[str, torch.Tensor]:
        if self._parallel and self._merged:
            return self._parallel.extra_state(masters=masters)
        return self.extra_state

    def step(self, own: Batch, weight: float, *, ends: bool) -> dict[str, Any]:
        """Its `loss` is the mean of the processes' losses, times the `weight`."""
        parts, accumulated = processes.gather(own), self._owner.args.gradient_accumulation_steps
        if not self._merged:
            self._stop(masters=True)
            self._prepare(parts[0], joins=len(parts) > 1)
        calls = processes.make_calls(parts, self._freedoms, weight)
        # A step of one call needs no accumulators.
        merged = accumulated * len(parts) if accumulated * len(calls) > 1 else 1
        if merged > self._merged or self._clip_norm != _clip_norm(self._owner.args):
            if self._merged and self._is_accumulating:
                raise Error(
                    "max_grad_norm or gradient_accumulation_steps has changed in the middle of a "
                    "gradient accumulation: change it in on_step_end"
                )
            self._stop(masters=True)
            self._start(merged)
        assert self._parallel
        self._objective.require_same_constants()
        results = [self._parallel.step(x, update=ends and x is calls[-1]) for x in calls]
        self._is_accumulating = not ends
        return results[-1] | {"loss": sum(result["loss"] for result in results)}

    def evaluate(self, own: Batch, *, wants_outputs: bool) -> tuple[float, Any]:
        """Each process's batch is a call of its own, since its loss is weighed by itself."""
        parts = processes.gather(own)
        if not self._parallel:
            self._prepare(parts[0], joins=False)
            self._start(0)
        self._objective.require_same_constants()
        for index, part in enumerate(parts):
            result = self._evaluate(part, wants_outputs=wants_outputs)
            if index == self._owner.args.process_index:
                kept = result
        return kept

    def _evaluate(self, batch: Batch, *, wants_outputs: bool) -> tuple[float, Any]:
        assert self._parallel
        if not wants_outputs:
            return self._parallel.evaluate(batch)["loss"], None
        objective, args = self._objective, self._owner.args
        try:
            result = self._parallel.evaluate(batch, outputs=objective.output_names(batch))
        except Recount:
            result = self._parallel.evaluate(batch, outputs=objective.output_names(batch))
        tensors = [torch.as_tensor(result[name]) for name in objective.output_names(batch)]
        if self._owner.accelerator.precision != "no":
            tensors = [
                x.float() if x.is_floating_point() and x.itemsize < 4 else x for x in tensors
            ]
        return result["loss"], objective.nest(batch, [x.to(args.device) for x in tensors])

    def _prepare(self, batch: Batch, *, joins: bool) -> None:
        owner, model = self._owner, self._owner.model
        if owner.args.world_size > 1:
            processes.share_weights(model, owner.args.device)
        self._objective = Objective(owner)
        found = None
        if owner.args.process_index == 0:
            base = model.get_base_model() if hasattr(model, "get_base_model") else model
            is_own_loss = (
                base.forward.__module__.startswith("transformers.")
                and getattr(owner.compute_loss, "__func__", None)
                is transformers.Trainer.compute_loss
                and owner.compute_loss_func is None
            )
            found = find_freedoms(
                model, self._objective, batch, joins=joins, is_own_loss=is_own_loss
            )
        self._freedoms = processes.gather(found)[0] or self._freedoms

    def _start(self, merged: int) -> None:
        owner, args = self._owner, self._owner.args
        strategy = make_strategy(owner.strategy, args, owner.accelerator.precision)
        if merged > 1:
            strategy["gradient_merge"] = {"k_steps": merged, "avg": False}
        self._parallel = parallelize(
            owner.model,
            self._optimizers(trains=merged > 0),
            strategy,
            loss=self._objective,
            clip_norm=_clip_norm(args),
            pad=Checked(self._freedoms.pad),
            timeout=args.ddp_timeout,
            gpu=args.device.index if args.device.type in get_targets(strategy) & {"cuda"} else None,
        )
        self._parallel.load_extra_state(self.extra_state)
        self._merged, self._clip_norm = merged, _clip_norm(args)

    def _optimizers(self, *, trains: bool) -> list[torch.optim.Optimizer]:
        parameters = list(self._owner.model.parameters())
        if not trains:
            return [torch.optim.SGD(parameters, lr=0)]
        optimizer = bare_optimizer(self._owner.optimizer)
        if callable(getattr(optimizer, "eval", None)):
            raise Error(
                f"{type(optimizer).__name__} swaps the weights in its train() and eval(), which "
                "the compiled step would not see: use another optimizer"
            )
        # transformers clips by the norm of all gradients, also of those that no optimizer uses.
        updated = {id(x) for group in optimizer.param_groups for x in group["params"]}
        idle = [x for x in parameters if x.requires_grad and id(x) not in updated]
        return [optimizer, torch.optim.SGD(idle, lr=0)] if idle else [optimizer]

    def _stop(self, *, masters: bool) -> None:
        if self._parallel:
            self.extra_state = self.fetch_extra_state(masters=masters)
            self._parallel.close()
            self._parallel = None


def _clip_norm(args: transformers.TrainingArguments) -> float:
    return args.max_grad_norm if (args.max_grad_norm or 0) > 0 else math.inf
