"""Keeps a model's tensors from being used while a trainer has newer values.

While a trainer is open, they belong to subclasses of their classes. A stale one asks for a sync at
its first use. For any, a write through `.data` counts as a change.
"""

import contextlib
import copy
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import nn

from ..torch_import.tape import leaves

# These need no values. Nor do the attributes, except the views.
_WITHOUT_VALUES = {
    *("size", "dim", "numel", "nelement", "element_size", "stride", "data_ptr", "get_device"),
    *("is_floating_point", "is_complex", "is_contiguous", "is_inference", "requires_grad_"),
    *("__hash__", "__len__", "__get__", "__set__", "__delete__", "register_hook"),
}
_VIEWS = {getattr(torch.Tensor, name).__get__ for name in ("T", "mT", "H", "mH", "real", "imag")}
_DATA = vars(torch._C.TensorBase)["data"]

# In the order of their making, which is the same in every process.
_GUARDS: list[weakref.ref["Guard"]] = []
_lifted = 0


class Guard:
    """One trainer's tensors."""

    def __init__(self) -> None:
        self.tensors: dict[int, torch.Tensor] = {}
        self.stale: set[int] = set()
        # For a use by the user, and for one by another trainer, which all processes make.
        self.refresh: Callable[[], None] = lambda: None
        self.hand_over: Callable[[], None] = lambda: None
        _GUARDS[:] = [weakref.ref(guard) for guard in (*_guards(), self)]

    def watch(self, tensors: Iterable[torch.Tensor], stale: Iterable[torch.Tensor]) -> None:
        old = self.tensors
        self.tensors = {id(x): x for x in tensors if not x.is_meta}
        self.stale = set(map(id, stale)) & self.tensors.keys()
        _set_classes((old | self.tensors).values())

    def take_over(self) -> None:
        """Makes the other trainers of these tensors write back what they have."""
        for other in _guards():
            if other is not self and not other.stale.isdisjoint(self.tensors):
                other.hand_over()


def _guards() -> list[Guard]:
    return [guard for reference in _GUARDS if (guard := reference())]


def are_lifted() -> bool:
    return _lifted > 0


@contextlib.contextmanager
def lifted() -> Iterator[None]:
    """While the package itself looks at a model, its tensors have their own classes."""
    global _lifted
    _lifted += 1
    try:
        _set_classes(x for guard in _guards() for x in guard.tensors.values() if _lifted == 1)
        yield
    finally:
        _lifted -= 1
        _set_classes(x for guard in _guards() for x in guard.tensors.values() if not _lifted)


def _set_classes(tensors: Iterable[torch.Tensor]) -> None:
    guards = [] if _lifted else _guards()
    for x in tensors:
        if kinds := _KINDS.get(type(x)):
            level = max(((id(x) in g.tensors) + (id(x) in g.stale) for g in guards), default=0)
            x.__class__ = kinds[level]


@torch.compiler.disable  # type: ignore[untyped-decorator]
def refresh(tensors: Iterable[Any]) -> None:
    """Syncs the trainers that have newer values of these."""
    ids = set(map(id, tensors))
    for guard in _guards():
        if not guard.stale.isdisjoint(ids):
            guard.refresh()


class _Watched:
    __slots__ = ()

    @property
    def data(self: Any) -> Any:
        """Unlike `.data`, this view shares the count of writes."""
        return self.detach()

    @data.setter
    def data(self, value: torch.Tensor) -> None:
        refresh([self])
        _DATA.__set__(self, value)

    def __deepcopy__(self, memo: Any) -> Any:
        refresh([self])
        with _plain(self):
            return copy.deepcopy(self, memo)

    def __repr__(self) -> str:
        refresh([self])
        with _plain(self):
            return repr(self)

    def __reduce_ex__(self, protocol: Any) -> Any:
        refresh([self])
        with _plain(self):
            return self.__reduce_ex__(protocol)


@contextlib.contextmanager
def _plain(x: Any) -> Iterator[None]:
    x.__class__ = _KINDS[type(x)][0]
    try:
        yield
    finally:
        _set_classes([x])


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _use_stale(_: type, func: Any, __: Any, args: Any = (), kwargs: Any = None) -> Any:
    if getattr(func, "__name__", "") not in _WITHOUT_VALUES or func in _VIEWS:
        refresh(leaves(torch.Tensor, args, kwargs or {}))
    with torch._C.DisableTorchFunctionSubclass():
        return func(*args, **kwargs or {})


def _make_kinds(plain: type) -> dict[type, tuple[type, ...]]:
    """For each of the three classes: the plain one, the watched one and the stale one."""
    functions: tuple[Any, Any] = torch._C._disabled_torch_function_impl, classmethod(_use_stale)
    made = [
        type(plain.__name__, (_Watched, plain), {"__torch_function__": x, "__slots__": ()})
        for x in functions
    ]
    return dict.fromkeys([plain, *made], (plain, *made))


_KINDS = _make_kinds(nn.Parameter) | _make_kinds(torch.Tensor)
