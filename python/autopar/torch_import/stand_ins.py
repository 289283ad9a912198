"""Fake tensors in the place of the model's own, which tracing therefore never changes."""

from collections.abc import Mapping

import torch
from torch._C._functorch import is_functorch_wrapped_tensor
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack
from torch._subclasses.fake_tensor import FakeTensor

from .dispatch import unrecorded
from .edges import Edges
from .memory import Memory
from .tape import STATE, TRAINED, UNLOADED, Call, Geometry, Marker, Origin, Ref, refusal

_PLAIN = (torch.Tensor, torch.nn.Parameter)


class StandIns:
    def __init__(self, memory: Memory, edges: Edges, state: Mapping[int, str]) -> None:
        """`state` names, by id, the parameters and persistent buffers."""
        self._memory, self._edges, self._state = memory, edges, state
        # By id, the state that has required a gradient.
        self._trainable: set[int] = set()
        # By id, names for other tensors.
        self.names: dict[int, str] = {}
        # By id: the model's tensor, its stand-in, and what that held at first.
        self._made: dict[int, tuple[torch.Tensor, torch.Tensor, Ref]] = {}

    def name(self, own: torch.Tensor) -> str | None:
        return self._state.get(id(own)) or self.names.get(id(own))

    def find(self, tensor: torch.Tensor) -> torch.Tensor | None:
        if isinstance(tensor, FakeTensor) or is_functorch_wrapped_tensor(tensor):
            return tensor
        return self._made[id(tensor)][1] if id(tensor) in self._made else None

    def all(self) -> list[tuple[torch.Tensor, torch.Tensor, Ref]]:
        return list(self._made.values())

    def renew(self, *, everything: bool = False) -> None:
        """The next run reads the state anew, or all of the model's tensors."""
        kept = () if everything else self._made.keys() - self._state.keys()
        self._made = {key: made for key, made in self._made.items() if key in kept}

    def make(self, own: torch.Tensor, origin: Origin) -> torch.Tensor:
        with (
            torch._C.DisableTorchFunction(),
            temporarily_clear_interpreter_stack(),
            unrecorded(),
            torch.inference_mode(False),
        ):
            is_dense = own.layout == torch.strided and not own.is_nested
            geometry = Geometry.dense(tuple(own.shape), own.dtype)
            if is_dense and 0 not in own.stride():
                geometry = geometry._replace(strides=own.stride())
            stand_in = geometry.empty().requires_grad_(own.requires_grad and own.is_leaf)
            stand_in._is_param = isinstance(own, torch.nn.Parameter)
            name = self.name(own)
            if id(own) in self._state and own.requires_grad:
                self._trainable.add(id(own))
            if flaw := _flaw(own, is_dense):
                subject = f"'{name}'" if name else "a tensor that the model uses"
                value = refusal(f"{subject} {flaw}", geometry, origin)
            else:
                depends = STATE if id(own) in self._state else UNLOADED * own.is_meta
                arguments = [name or "constant", own]
                depends |= TRAINED * (id(own) in self._trainable)
                value = Call(Marker.READ, arguments, {}, [geometry], origin, depends).results[0]
        self._memory.bind(stand_in, value, is_new=False)
        self._edges.add_leaf(own, stand_in, value)
        self._made[id(own)] = own, stand_in, value
        return stand_in


def _flaw(own: torch.Tensor, is_dense: bool) -> str | None:
    kind = type(own)
    for method in ("__torch_function__", "__torch_dispatch__"):
        if next(base for base in kind.__mro__ if method in vars(base)) not in (
            *_PLAIN,
            torch._C.TensorBase,
        ):
            return (
                f"is of the tensor subclass {kind.__name__}, which changes what ops do: use a "
                "plain tensor, and put that behaviour in the module's forward"
            )
    if own.grad_fn:
        return (
            "was computed from parameters before the forward pass, and would never follow them: "
            "compute it in the forward pass, or detach() it"
        )
    return None if is_dense else "is not a dense tensor"
