"""Sees an optimizer's calls of PyTorch's functions, and passes its changing numbers as tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ..failures import Refusal
from ..numbers import Number
from ..tape import leaves, mapped
from .scalars import Scalar, Setting, as_tensor

Function = Callable[..., Any]

# These take a scalar tensor wherever they take a number.
_TAKE_TENSORS = """
    add sub subtract mul multiply div divide true_divide truediv floor_divide floordiv remainder mod
    fmod pow lerp clamp clip clamp_min clamp_max where fill masked_fill copysign
    lt le gt ge eq ne less less_equal greater greater_equal not_equal
"""
_STEMS = {f"{prefix}{stem}" for stem in _TAKE_TENSORS.split() for prefix in ("", "r", "i")}
# These fill a new tensor with their number.
_CREATORS = {"tensor", "as_tensor", "scalar_tensor", "new_tensor", "full", "full_like", "new_full"}
_READS = {"__float__", "__int__", "__index__", "numpy", "__array__"}
_GET_GRADIENT = vars(torch._C.TensorBase)["grad"].__get__
_WITH_BOUNDS = {"maximum": "clamp_min", "minimum": "clamp_max"}


class Functions(TorchFunctionMode):
    def __init__(
        self,
        stand_in: Callable[[torch.Tensor], torch.Tensor],
        lacks_gradient: Callable[[torch.Tensor], bool],
    ) -> None:
        super().__init__()
        self._stand_in, self._lacks_gradient = stand_in, lacks_gradient

    def __torch_function__(
        self, func: Function, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name, given = getattr(func, "__name__", ""), args
        if name == "__hash__":
            return func(*args)
        if func == _GET_GRADIENT and self._lacks_gradient(args[0]):
            return None
        args, kwargs = mapped(torch.Tensor, self._stand_in, args, kwargs or {})
        if name in ("item", "tolist"):
            return _numbers(args[0]) if name == "tolist" else Scalar(as_tensor(args[0]))
        if name in _READS:
            raise Scalar(args[0]).refusal()
        if name == "__format__":
            return "..."
        result = _call(func, name, args, kwargs)
        return given[0] if given and result is args[0] else result


def _numbers(tensor: torch.Tensor) -> Any:
    return list(map(_numbers, tensor.unbind())) if tensor.dim() else Scalar(as_tensor(tensor))


def _call(func: Function, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
    stem = name.strip("_")
    takes_factor = stem.removeprefix("foreach_") in ("add", "sub", "subtract", "addcmul", "addcdiv")
    factor = kwargs.get("alpha", kwargs.get("value")) if takes_factor else None
    if not leaves(Number, args, kwargs) and not isinstance(factor, torch.Tensor):
        return func(*args, **kwargs)
    if name.startswith("_foreach_"):
        return _each(name.removeprefix("_foreach_"), args, kwargs)
    if takes_factor:
        _apply_factor(args, kwargs, *(("value", 3) if stem.startswith("addc") else ("alpha", 2)))
    if stem in _STEMS or stem.startswith("addc"):
        like = leaves(torch.Tensor, args[stem == "where" :] or args, kwargs)[:1]
        args, kwargs = mapped(Number, lambda x: _operand(x, like, stem), args, kwargs)
    elif stem in _CREATORS and isinstance(number := kwargs.get("fill_value", args[-1]), Number):
        value = as_tensor(number)
        sample = 0.0 if value.is_floating_point() else 0 if value.dtype != torch.bool else False
        if "fill_value" in kwargs:
            return func(*args, **kwargs | {"fill_value": sample}).copy_(value)
        return func(*args[:-1], sample, **kwargs).copy_(value)
    args, kwargs = mapped(Number, lambda x: _fixed(x, name), args, kwargs)
    return func(*args, **kwargs)


def _fixed(number: Number, name: str) -> Any:
    if type(number) is Setting:
        return number.fixed()
    raise Refusal(
        f"the optimizer gives {name} a number that only the running step knows: multiply or add "
        "it separately"
    )


def _operand(number: Any, like: list[torch.Tensor], stem: str) -> Any:
    """A tensor with which the op computes in the type that it would with the number."""
    if like and like[0].is_floating_point():
        is_narrow = like[0].itemsize < 4 and like[0].dim() > 0 and stem in ("mul", "div", "imul")
        return as_tensor(number).to(torch.float32 if is_narrow else like[0].dtype)
    if type(number) is Setting and isinstance(number.value, int):
        return number.fixed()
    tensor = as_tensor(number)
    return tensor.to(torch.get_default_dtype()) if tensor.is_floating_point() else tensor


def _apply_factor(args: list[Any], kwargs: dict[str, Any], keyword: str, count: int) -> None:
    """Multiplies the second operand by the op's factor, which may also stand before it."""
    factor = args.pop(1) if len(args) > count else kwargs.pop(keyword, None)
    if factor is None:
        return
    if isinstance(factor, torch.Tensor):
        factor = Scalar(as_tensor(factor))
    store, key = (args, 1) if len(args) > 1 else (kwargs, "other" if count == 2 else "tensor1")
    place: Any = store
    if not isinstance(place[key], torch.Tensor):
        place[key] = place[key] * factor
        return
    # The product is not rounded to the operand's type, but to the result's.
    wide = place[key].to(torch.promote_types(place[key].dtype, args[0].dtype))
    place[key] = _call(torch.mul, "mul", [wide, factor], {})


def _each(name: str, args: list[Any], kwargs: dict[str, Any]) -> list[torch.Tensor] | None:
    stem, is_in_place = name.rstrip("_"), name.endswith("_")
    if stem.startswith("addc") and len(args) > 3:
        kwargs["value"] = args.pop()
    if "scalars" in kwargs and stem.startswith("addc"):
        kwargs["value"] = kwargs.pop("scalars")
    own = _WITH_BOUNDS.get(stem, stem) + "_" * is_in_place
    func = getattr(torch.Tensor if is_in_place else torch, own)

    def pick(argument: Any, index: int) -> Any:
        return argument[index] if isinstance(argument, list | tuple) else argument

    count = len(next(x for x in args if isinstance(x, list | tuple)))
    results = [
        _call(func, own, [pick(x, n) for x in args], {k: pick(x, n) for k, x in kwargs.items()})
        for n in range(count)
    ]
    return None if is_in_place else results
