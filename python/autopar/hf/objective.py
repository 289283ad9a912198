"""The function that is compiled: the trainer's `compute_loss`, with the outputs for metrics."""

import contextlib
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from ..errors import Error, describe_type
from ..torch_import.failures import Refusal

Batch = dict[str, torch.Tensor]

ITEMS, WEIGHT = "num_items_in_batch", "autopar.weight"
# A batch's names choose its executable. So what is fixed in a program is written into the name of
# an input that nothing reads.
_OPTIONS = "autopar.options="
_PLAIN = bool | int | float | str | None


def as_batch(inputs: Mapping[str, Any], items: Any, **request: Any) -> Batch:
    """For evaluation, the `request` holds `has_loss`, and `ignored` if outputs are wanted."""
    batch, constants = {}, {}
    for name, value in inputs.items():
        if isinstance(value, torch.Tensor):
            batch[name] = value.cpu()
        elif isinstance(value, _PLAIN):
            constants[name] = value
        else:
            raise Error(
                f"'{name}' in the batch is {describe_type(value)}: let the data collator make it a "
                "tensor, or leave it out"
            )
    if items is not None:
        batch[ITEMS] = torch.as_tensor(items).cpu()
    if options := request | ({"constants": constants} if constants else {}):
        batch[_OPTIONS + json.dumps(options, sort_keys=True)] = torch.zeros(())
    return batch


class Recount(BaseException):
    """Ends an import that has found another number of outputs than were asked for."""


class Objective:
    # Without a __dict__, the import does not undo what a traced call notes here.
    __slots__ = ("_read", "_structures", "_trainer")

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        # By a batch's names, the outputs' nesting, and whether each leaf is a tensor.
        self._structures: dict[frozenset[str], tuple[pytree.TreeSpec, list[bool]]] = {}
        # The trainer's plain attributes that are constants in a program.
        self._read: dict[str, object] = {}

    def __call__(self, model: torch.nn.Module, batch: Batch) -> Batch:
        with self._watching():
            loss, outputs = self.compute(model, batch)
        if outputs is None:
            return {"loss": loss}
        leaves, nesting = pytree.tree_flatten(outputs)
        asked = self.output_names(batch)
        self._structures[frozenset(batch)] = nesting, list(map(torch.is_tensor, leaves))
        if asked != self.output_names(batch):
            raise Recount
        return {"loss": loss} | dict(zip(asked, filter(torch.is_tensor, leaves), strict=True))

    @property
    def users_code(self) -> tuple[Any, ...]:
        """The user's code, whose surroundings `parallelize` watches."""
        return self._trainer.compute_loss, self._trainer.compute_loss_func

    def compute(self, model: torch.nn.Module, batch: Batch) -> tuple[torch.Tensor, Any]:
        """Returns the loss, and the outputs that the batch's request wants."""
        inputs: dict[str, Any] = dict(batch)
        options: dict[str, Any] = {}
        for name in [name for name in batch if name.startswith(_OPTIONS)]:
            options = json.loads(name.removeprefix(_OPTIONS))
            del inputs[name]
        items, weight = inputs.pop(ITEMS, None), inputs.pop(WEIGHT, 1.0)
        inputs |= options.get("constants", {})
        trainer = self._trainer
        with trainer.compute_loss_context_manager():
            if "has_loss" not in options:
                return trainer.compute_loss(model, inputs, num_items_in_batch=items) * weight, None
            if options["has_loss"]:
                loss, outputs = trainer.compute_loss(
                    model, inputs, return_outputs=True, num_items_in_batch=items
                )
            else:
                loss, outputs = torch.zeros(()), model(**inputs)
        if "ignored" not in options:
            return loss.mean(), None
        if isinstance(outputs, dict):
            ignored = [*options["ignored"], *["loss"] * options["has_loss"]]
            return loss.mean(), tuple(x for name, x in outputs.items() if name not in ignored)
        return loss.mean(), outputs[1:] if options["has_loss"] else outputs

    def output_names(self, batch: Batch) -> list[str]:
        """Until an import has shown otherwise, a model has one output."""
        known = self._structures.get(frozenset(batch))
        return [f"output_{number}" for number in range(sum(known[1]) if known else 1)]

    def nest(self, batch: Batch, tensors: Sequence[torch.Tensor]) -> Any:
        (nesting, are_tensors), rest = self._structures[frozenset(batch)], iter(tensors)
        return pytree.tree_unflatten([next(rest) if x else None for x in are_tensors], nesting)

    def require_same_constants(self) -> None:
        for name, old in self._read.items():
            if (new := getattr(self._trainer, name, old)) != old:
                raise Error(
                    f"compute_loss reads the trainer's '{name}', which has changed from {old!r} to "
                    f"{new!r}, but is a constant in the compiled step: pass it in the batch"
                )

    @contextlib.contextmanager
    def _watching(self) -> Iterator[None]:
        """Notes what the loss reads of the trainer, and refuses what changes in every step."""
        trainer, read = self._trainer, self._read
        kind: Any = type(trainer)

        def get(own: Any, name: str) -> Any:
            if name in ("state", "optimizer", "lr_scheduler"):
                raise Refusal(
                    f"compute_loss uses the trainer's '{name}', but runs only while the step is "
                    "compiled: pass what changes in the batch, and log from a callback"
                )
            value = kind.__getattribute__(own, name)
            if isinstance(value, _PLAIN) and value == value:
                read[name] = value
            return value

        members = {"__getattribute__": get, "__module__": kind.__module__}
        trainer.__class__ = type(kind.__name__, (kind,), members)
        try:
            yield
        finally:
            trainer.__class__ = kind
