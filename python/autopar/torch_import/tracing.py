"""Sees the model's calls of PyTorch's Python functions, for what never reaches an ATen op."""

import collections
import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._ops import HigherOrderOperator
from torch._subclasses.fake_tensor import FakeTensor
from torch.overrides import TorchFunctionMode, handle_torch_function, has_torch_function
from torch.utils.hooks import RemovableHandle

from . import inplace, precision
from .branches import describe
from .dispatch import unrecorded
from .edges import Edge, edge_of
from .failures import Refusal
from .memory import storage_of
from .model_recorder import ModelRecorder
from .numbers import Item, Number
from .patching import patched
from .tape import Origin, leaves, mapped, now

Function = Callable[..., Any]
Hooks = dict[int, Function]

_Tensor: Any = torch.Tensor
_MATMULS = {"linear", "matmul", "__matmul__", "mm", "bmm", "addmm", "conv1d", "conv2d", "conv3d"}
_READS = {"item", "tolist", "numpy", "__array__", "equal", "allclose"}
_FLAG_SETTERS = (_Tensor.requires_grad_, _Tensor.requires_grad.__set__)
_SETTERS = (*_FLAG_SETTERS, _Tensor.data.__set__)
_BACKWARD = (_Tensor.backward, torch.autograd.backward)
_FROM_DATA = (torch.tensor, torch.as_tensor, _Tensor.new_tensor)


class Tracer(TorchFunctionMode):
    def __init__(self, recorder: ModelRecorder) -> None:
        super().__init__()
        self._recorder = recorder
        # The gradient hooks that the model adds as it runs, with where it did, and to what.
        self.hooks: dict[Edge, tuple[Hooks, Origin, torch.Tensor]] = {}
        # By id, when `.data =` last gave a tensor another storage.
        self.rebound: dict[int, tuple[torch.Tensor, int]] = {}
        # By id, the model's tensors whose `requires_grad` it has set, with the old value.
        self.flags: dict[int, tuple[torch.Tensor, bool]] = {}

    def __torch_function__(
        self, func: Function, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        recorder, given = self._recorder, args
        args, kwargs = mapped(torch.Tensor, recorder.stand_in, args, kwargs or {})
        name = getattr(func, "__name__", "")
        if name == "__get__":
            return func(*args)
        args, kwargs = mapped(Number, lambda number: number.as_argument(), args, kwargs)
        if func in _FLAG_SETTERS and recorder.stand_ins.find(given[0]) is not given[0]:
            # An autograd.Function gets the model's own tensor, not its stand-in.
            self.flags.setdefault(id(given[0]), (given[0], given[0].requires_grad))
            func(given[0], *args[1:], **kwargs)
        if func in _SETTERS or inplace.is_inplace_view(name):
            args[:1], kwargs = mapped(torch.Tensor, recorder.dissolve_upcast, args[:1], kwargs)
        outer, recorder.context = recorder.context, recorder.context._replace(function=func)
        try:
            result = self._call(func, name, args, kwargs)
        finally:
            recorder.context = outer
        return given[0] if given and result is args[0] else result

    def _call(self, func: Function, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        recorder = self._recorder
        if isinstance(func, HigherOrderOperator):
            raise Refusal(
                "control flow that depends on the data, as in torch.cond, and other ops that take "
                "a function are not supported: use torch.where, or a Python loop of fixed length"
            )
        if name in _READS and args and isinstance(args[0], torch.Tensor):
            return self._read(func, name, args, kwargs)
        if name == "data_ptr":
            return storage_of(args[0]) + args[0].storage_offset() * args[0].itemsize
        if name == "__format__":
            return "..."
        if func is _Tensor.register_hook:
            return self._add_hook(*args, **kwargs)
        if func is _Tensor.register_post_accumulate_grad_hook:
            raise Refusal(POST_ACCUMULATE)
        if func in _BACKWARD:
            raise Refusal(
                "the model calls backward() itself: return the loss, and for gradients within it "
                "use torch.autograd.grad"
            )
        if (
            func == _Tensor.grad.__set__
            and args[1] is not None
            and id(args[0]) in recorder.edges.leaves
        ):
            raise Refusal(
                "the model sets a parameter's .grad: return the gradient from the backward pass "
                "or from the hook"
            )
        if func is torch.autograd.grad:
            with self._with_hooks_on():
                return self._gradients(*args, **kwargs)
        if func == _Tensor.data.__set__:
            self.rebound[id(args[0])] = args[0], now()
        elif func in _FROM_DATA:
            args = [self._numbers(x) if isinstance(x, list | tuple) else x for x in args]
        elif name in _MATMULS and not precision.is_autocast_enabled("cpu"):
            _check_one_type(name, args)
        result = func(*args, **kwargs)
        if (
            isinstance(result, torch.Tensor)
            and result.dtype == torch.float32
            and precision.asks_for_f32(func, [*args, *kwargs.values()], recorder.is_always_f32)
        ):
            return recorder.upcast(result, is_new=not args or result is not args[0])
        return result

    def _read(self, func: Function, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        tensor = args[0]
        if all(map(self._recorder.is_known, leaves(torch.Tensor, args, kwargs))):
            return self._recorder.compute(func, args, kwargs)
        self._recorder.note_read(tensor)
        if name in ("numpy", "__array__"):
            raise Refusal(
                "the model hands NumPy a tensor that depends on the data, which a compiled "
                "program cannot follow: use PyTorch's ops"
            )
        if name == "equal":
            return tensor.shape == args[1].shape and Item((tensor == args[1]).all())
        if name == "allclose":
            return Item(torch.isclose(*args, **kwargs).all())
        if name == "tolist" and tensor.dim():
            return [self._read(func, name, [row], {}) for row in tensor.unbind()]
        return Item(tensor.detach().reshape(()))

    def _numbers(self, data: Any) -> Any:
        """`torch.tensor` reads the tensors in a list where no op shows it."""
        if isinstance(data, list | tuple):
            return [self._numbers(item) for item in data]
        if not isinstance(data, torch.Tensor):
            return data
        if not self._recorder.is_known(data):
            raise Refusal(
                "a tensor is made from a list of tensors that depends on the data: use "
                "torch.stack, and detach()"
            )
        return self._recorder.compute(torch.Tensor.item, [data], {})

    def _add_hook(self, tensor: torch.Tensor, hook: Function) -> RemovableHandle:
        tensor = self._recorder.without_upcast(tensor)
        if not tensor.requires_grad:
            raise RuntimeError("cannot register a hook on a tensor that doesn't require gradient")
        edges, origin = self._recorder.edges, self._recorder.here()
        with unrecorded():
            edges.value(tensor, origin)
            edge = edge_of(tensor)
        if id(tensor) in edges.leaves:
            edge = id(edges.leaves[id(tensor)]), None
        hooks, *_ = self.hooks.setdefault(edge, (collections.OrderedDict(), origin, tensor))
        handle = RemovableHandle(hooks)
        hooks[handle.id] = hook
        return handle

    def _gradients(self, outputs: Any, inputs: Sequence[Any], **options: Any) -> Any:
        """An autograd.Function gets the model's own weights, so their gradients have two parts."""
        leaves = self._recorder.edges.leaves
        inputs = [self._recorder.without_upcast(x) for x in inputs]
        own = {
            n: leaves[id(x)] for n, x in enumerate(inputs) if id(x) in leaves and x.requires_grad
        }
        if not own:
            return torch.autograd.grad(outputs, inputs, **options)
        lenient: Any = options | {"allow_unused": True, "materialize_grads": False}
        results: list[Any] = list(torch.autograd.grad(outputs, [*inputs, *own.values()], **lenient))
        for n, part in zip(own, results[len(inputs) :], strict=True):
            if part is not None:
                results[n] = part if results[n] is None else results[n] + part
        for n, x in enumerate(inputs):
            if results[n] is None and options.get("materialize_grads"):
                results[n] = torch.zeros_like(x)
            elif results[n] is None and not options.get("allow_unused"):
                raise RuntimeError(f"the outputs do not depend on input {n} of autograd.grad")
        return tuple(results[: len(inputs)])

    def hooks_of(self, parameter: torch.Tensor) -> list[Function]:
        with torch._C.DisableTorchFunction():
            hooks = list((parameter._backward_hooks or {}).values())
        if (id(parameter), None) in self.hooks:
            hooks += self.hooks[id(parameter), None][0].values()
        return hooks

    @contextlib.contextmanager
    def _with_hooks_on(self) -> Iterator[None]:
        """Fake tensors have no hooks, except while the model itself runs autograd's engine."""
        hooked = [(x, self.hooks_of(own)) for own, x, _ in self._recorder.stand_ins.all()]
        for edge, (hooks, origin, tensor) in self.hooks.items():
            if id(tensor) in self._recorder.edges.leaves:
                continue
            if edge_of(tensor) != edge:
                reason = "a tensor with a gradient hook is changed in place before autograd.grad"
                raise Refusal(f"{reason}: change a clone()", origin.location)
            hooked.append((tensor, list(hooks.values())))
        with contextlib.ExitStack() as undo:
            for tensor, functions in hooked:
                for function in functions if tensor.requires_grad else ():
                    undo.enter_context(tensor.register_hook(function))
            yield

    @contextlib.contextmanager
    def with_checks(self) -> Iterator[None]:
        """Lets the functions that Python code checks values with take what depends on the data."""

        def check(original: Function, kind: type, condition: Any, message: Any = None) -> Any:
            if not isinstance(condition, Item):
                return original(kind, condition, message)
            text = message() if callable(message) else message or "a torch._check failed"
            return torch._assert_async(condition.tensor, describe(kind, str(text)))

        def is_causal(original: Function, mask: Any, is_causal: Any = None, *rest: Any) -> Any:
            # It only looks for a faster way to the same result.
            if isinstance(mask, torch.Tensor) and not self._recorder.is_known(mask):
                return is_causal is True
            return original(mask, is_causal, *rest)

        def classify(original: Function, x: Any) -> Any:
            is_item = isinstance(x, Item)
            return Item(getattr(x.tensor, original.__name__)()) if is_item else original(x)

        with (
            patched(math, "isnan", classify),
            patched(math, "isinf", classify),
            patched(math, "isfinite", classify),
            patched(torch, "_check_with", check),
            patched(torch.nn.modules.transformer, "_detect_is_causal_mask", is_causal),
        ):
            yield


POST_ACCUMULATE = (
    "a hook that runs once a gradient is accumulated cannot be compiled: use register_hook, and "
    "return the gradient to take"
)


def with_set_traced() -> contextlib.AbstractContextManager[None]:
    """Unlike the other methods that change a tensor, `set_` does not ask function modes."""

    def ask(original: Function, *args: Any, **kwargs: Any) -> Any:
        if has_torch_function(args):
            return handle_torch_function(original, args, *args, **kwargs)
        return original(*args, **kwargs)

    return patched(torch.Tensor, "set_", ask)


def _check_one_type(name: str, arguments: Sequence[Any]) -> None:
    """PyTorch checks this when it computes a matmul, but not on fake tensors."""
    types = dict.fromkeys(str(x.dtype) for x in arguments if isinstance(x, FakeTensor))
    if len(types) > 1:
        raise Refusal(f"{name} needs operands of one type, but has {' and '.join(types)}")
