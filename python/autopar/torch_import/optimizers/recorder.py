"""Records the ops of one call of an optimizer's `step`."""

import inspect
import sys
import traceback
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor

from ..dispatch import Op, unrecorded
from ..failures import Refusal
from ..known import KnownValues
from ..recorder import Arguments, Keywords, Recorder
from ..source import Location, defined_at, is_library
from ..syntax import TensorType
from ..tape import CHANCE, STATE, Call, Geometry, Marker, Origin, Ref, ancestry, mapped
from ..value import compute_type
from .places import Place, Weight

aten = torch.ops.aten


def update_type(tensor: torch.Tensor) -> TensorType:
    """A 16-bit weight is updated in f32."""
    dtype = compute_type(tensor.dtype) if tensor.is_floating_point() else tensor.dtype
    return TensorType(tuple(tensor.shape), dtype)


def locate_in_step(frames: Any) -> Location:
    """The innermost line of an optimizer, whether the user's or PyTorch's."""
    for frame, line in frames:
        file, module = frame.f_code.co_filename, frame.f_globals.get("__name__", "")
        if module.startswith("torch.optim.") or not (is_library(file) or module == "contextlib"):
            return Location("", file, line)
    return Location()


def step_location(optimizer: torch.optim.Optimizer) -> Location:
    return defined_at(inspect.unwrap(type(optimizer).step))


def find_hooks(optimizer: torch.optim.Optimizer) -> list[Any]:
    """What a call of `step` runs beside the class's own, except a scheduler's bookkeeping."""
    from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

    stores = [vars(optimizer).get(f"_optimizer_step_{when}_hooks", {}) for when in ("pre", "post")]
    stores += [_global_optimizer_pre_hooks, _global_optimizer_post_hooks]
    hooks, own = [hook for store in stores for hook in store.values()], vars(optimizer).get("step")
    is_schedulers = hasattr(own, "_wrapped_by_lr_sched") and (
        getattr(own, "__wrapped__", None) is type(optimizer).step
    )
    return [*hooks, own] if own and not is_schedulers else hooks


class StepRecorder(Recorder):
    def __init__(
        self,
        names: Mapping[int, str],
        own: Collection[int],
        with_gradients: Collection[str],
        answers: Sequence[bool],
        default: bool,
    ) -> None:
        """`names` names the model's tensors by id, and `own` has the ids of the optimizer's. The
        conditions that depend on tensors get `answers`, and then `default`."""
        super().__init__(Origin())
        self._names, self._own, self._with_gradients = names, own, with_gradients
        self._given, self._default = answers, default
        self.conditions: list[Ref] = []
        self.answers: list[bool] = []
        # By id, the optimizer's own tensors, with what they stand for.
        self.places: dict[int, tuple[Place, TensorType]] = {}
        # By id: a real tensor, its stand-in, and what that held at first.
        self.made: dict[int, tuple[torch.Tensor, torch.Tensor, Ref]] = {}
        self._known = KnownValues()
        self._numbers: dict[Call, int] = {}
        self._expressions: dict[Hashable, int] = {}
        self._truths: dict[tuple[int, int], bool] = {}
        self._depth = 0

    def here(self) -> Origin:
        return Origin(locate_in_step(traceback.walk_stack(sys._getframe())))

    def get(self, place: Place, of: TensorType) -> torch.Tensor:
        call = Call(Marker.INPUT, [place], {}, [Geometry.dense(*of)], Origin(), STATE)
        with torch._C.DisableTorchFunction():
            return self.tensor(call.results[0])

    def lacks_gradient(self, tensor: torch.Tensor) -> bool:
        if id(tensor) in self._names and id(tensor) not in self._own and tensor.requires_grad:
            raise Refusal(
                f"the optimizer's step reads the gradient of '{self._names[id(tensor)]}', which is "
                "not one of its parameters: to clip all gradients, pass clip_norm to parallelize"
            )
        is_untouched = id(tensor) in self._names and id(tensor) not in self.made
        return is_untouched and self._names[id(tensor)] not in self._with_gradients

    def is_written(self, own: Any) -> bool:
        with torch._C.DisableTorchFunction():
            return (made := self.made.get(id(own))) is not None and self.use(made[1]) is not made[2]

    def stand_in(self, own: torch.Tensor) -> torch.Tensor:
        if isinstance(own, FakeTensor):
            return own
        if id(own) not in self.made:
            with torch._C.DisableTorchFunction():
                fake = self._make(own)
                self.made[id(own)] = own, fake, self.use(fake)
        return self.made[id(own)][1]

    def _make(self, own: torch.Tensor) -> torch.Tensor:
        if id(own) in self.places:
            return self.get(*self.places[id(own)])
        if id(own) not in self._names:
            if own.is_meta or own.requires_grad:
                raise Refusal("the optimizer uses a tensor that is neither its own nor the model's")
            return self.literal(own)
        name, wide = self._names[id(own)], update_type(own)
        fake = self.get(Weight(name), wide)
        with unrecorded():
            fake.requires_grad_(own.requires_grad)
            fake._is_param = isinstance(own, torch.nn.Parameter)
        if name in self._with_gradients:
            fake.grad = self.get(Weight(name, "gradient"), wide)
        return fake

    def check(self, condition: torch.Tensor, message: str) -> None:
        raise Refusal("the optimizer asserts a tensor's value, which a compiled update cannot do")

    def __call__(self, op: Op, keys: Any, args: Arguments, kwargs: Keywords) -> Any:
        if op.namespace == "profiler":
            return op.redispatch(keys, *args, **kwargs)
        if not self._depth:
            self.origin = self.here()
        self._depth += 1
        try:
            with torch._C.DisableTorchFunction():
                if op is not aten.lift_fresh.default:
                    args, kwargs = mapped(torch.Tensor, self.stand_in, args, kwargs)
                if op is aten.is_nonzero.default and args[0].numel() == 1:
                    return self._decide(self.use(args[0]))
                return self.record(op, args, kwargs)
        finally:
            self._depth -= 1

    def _decide(self, condition: Ref) -> bool:
        if not condition.depends:
            return bool(self._known.compute(bool, [condition], {}, self.origin))
        key = self._number(condition), condition.index
        if key not in self._truths:
            turn = len(self.answers)
            self._truths[key] = self._given[turn] if turn < len(self._given) else self._default
            self.answers.append(self._truths[key])
            self.conditions.append(condition)
        return self._truths[key]

    def _number(self, value: Ref) -> int:
        """A number that is equal for values that are computed alike."""
        for call in ancestry([value], self._numbers.__contains__):
            operands = mapped(
                Ref, lambda x: (self._numbers[x.call], x.index), call.args, call.kwargs
            )
            is_unique = call.op is Marker.READ or any(x.depends & CHANCE for x in call.results)
            key = call if is_unique else (call.op, repr(operands), call.results[0].geometry)
            self._numbers[call] = self._expressions.setdefault(key, len(self._expressions))
        return self._numbers[value.call]
