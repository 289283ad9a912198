"""Runs a real step of PyTorch on a model, and leaves the model as it was."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from ..errors import Error
from . import dispatch, steady
from .failures import Refusal, explain
from .flex import with_plain_attention
from .outputs import named_outputs
from .runs import LossFunction
from .snapshot import Snapshot


class Step(NamedTuple):
    """The results of a step. Each field maps names to tensors on the CPU."""

    outputs: dict[str, torch.Tensor]
    # The parameters and buffers before the update.
    state: dict[str, torch.Tensor]
    gradients: dict[str, torch.Tensor]


class Settings(NamedTuple):
    trains: bool
    autocast: torch.dtype | None = None
    loss_scale: float = 1
    # Gradients accumulate over this many calls, and `averages` divides them by that number.
    calls: int = 1
    averages: bool = True
    # Whether the weights move by a rounding error first, to show how much that matters.
    is_shaken: bool = False
    # The inputs to convert.
    types: Mapping[str, torch.dtype] = {}


def eager_step(
    model: torch.nn.Module, batch: Mapping[str, Any], loss: LossFunction | None, how: Settings
) -> Step:
    device = next((weight.device for weight in model.parameters()), torch.device("cpu"))
    share = 1 / how.calls if how.averages else 1
    with _restored(model, loss), torch.inference_mode(False), torch.set_grad_enabled(how.trains):
        if how.is_shaken:
            _shake(model)
        try:
            with _without_chance():
                if not how.trains:
                    model.eval()
                for _ in range(how.calls):
                    given = {
                        k: torch.asarray(x, dtype=how.types.get(k), device=device, copy=True)
                        for k, x in batch.items()
                    }
                    with torch.autocast(device.type, how.autocast, how.autocast is not None):
                        result = loss(model, given) if loss else model(**given)
                    outputs = named_outputs(result, (), must_be_loss=loss is not None)
                    # A metric, such as an accuracy, may jump at a rounding error.
                    outputs = {"loss": outputs["loss"]} if "loss" in outputs else outputs
                    if how.trains:
                        (outputs["loss"] * (how.loss_scale * share)).backward()
        except Refusal as refusal:
            raise explain(refusal, {}) from None
        except Exception as failure:
            raise Error(f"verify: PyTorch's own step fails: {failure}") from failure
        gradients = {
            name: weight.grad.to_dense().cpu().double() / how.loss_scale
            for name, weight in model.named_parameters()
            if weight.grad is not None
        }
        return Step(_copied(outputs), _copied(model.state_dict()), gradients)


def _copied(tensors: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    return {k: x.detach().to("cpu", copy=True) for k, x in tensors.items() if torch.is_tensor(x)}


def _shake(model: torch.nn.Module) -> None:
    for weight in model.parameters():
        if weight.is_floating_point():
            weight.data.mul_(1 + torch.randn_like(weight) * torch.finfo(weight.dtype).eps)


@contextlib.contextmanager
def _without_chance() -> Iterator[None]:
    def run(op: dispatch.Op, keys: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if steady.is_draw(op):
            return steady.fixed_draw(op, args, kwargs, lambda drawn: drawn)
        args, kwargs = steady.without_dropout(op, args, kwargs)
        if op.namespace != "aten":
            return op.redispatch(keys, *args, **kwargs)
        with dispatch.unrecorded():
            return op(*args, **kwargs)

    dispatch.register_new_ops()
    with (
        dispatch.recording(run),
        torch.compiler.set_stance("force_eager"),
        with_plain_attention(None),
        torch.autograd.set_multithreading_enabled(False),
    ):
        yield


@contextlib.contextmanager
def _restored(model: torch.nn.Module, loss: LossFunction | None) -> Iterator[None]:
    """Restores the model afterwards. A copy would lose its hooks and its tensors' aliasing."""
    snapshot = Snapshot({"": model, "loss": loss})
    tensors = [x for _, x in snapshot.tensors.values() if x.is_leaf and not x.is_inference()]
    saved = [(x, x.data, x.data.clone(), x.grad, x.requires_grad) for x in tensors]
    unhooked = [x for x in tensors if x._backward_hooks is None]
    for tensor in tensors:
        tensor.grad = None
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        snapshot.restore()
        for tensor in unhooked:
            (tensor._backward_hooks or {}).clear()
        for tensor, data, contents, gradient, requires_grad in saved:
            tensor.data, tensor.requires_grad = data, requires_grad
            if data.layout == torch.strided and not data.is_meta and not data.equal(contents):
                data.copy_(contents)
            tensor.grad = gradient
