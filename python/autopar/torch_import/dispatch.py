"""Sees every ATen op that a thread calls, before autograd does.

A `TorchDispatchMode` runs below autograd, where `linear` and attention are already in pieces and no
result has its `grad_fn` yet. So each op gets a kernel for a dispatch key above autograd, which only
a tracing thread turns on. PyTorch reserves that key for recording ops on fake tensors.
"""

import contextlib
import functools
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

Op = OpOverload[..., Any]
Handler = Callable[[Op, Any, Sequence[Any], dict[str, Any]], Any]

_C: Any = torch._C
_KEY_NAME = "DeferredInit"
_KEY = _C._dispatch_key_parse(_KEY_NAME)
_KEY_SET = _C.DispatchKeySet(_KEY)
_LOWER_KEYS = _C._dispatch_keyset_full_after(_KEY)

_thread = threading.local()
_registered: set[str] = set()


@functools.cache
def _library(namespace: str) -> torch.library.Library:
    library = torch.library.Library(namespace, "IMPL")
    if namespace == "_":
        library.fallback(torch.library.fallthrough_kernel, _KEY_NAME)
    return library


def _kernel(namespace: str, name: str, overload: str, keys: Any, /, *args: Any, **kw: Any) -> Any:
    op = getattr(getattr(getattr(torch.ops, namespace), name), overload or "default")
    # Within vmap or grad, the op comes here again once the transform has unwrapped it.
    if _C._functorch.peek_interpreter_stack() is not None:
        with unrecorded():
            return op(*args, **kw)
    return _thread.handler(op, keys & _LOWER_KEYS, args, kw)


def register_new_ops() -> None:
    """`recording` sees the ops that exist by now."""
    _library("_")
    for full_name in set(_C._dispatch_get_all_op_names()) - _registered:
        namespace, _, name = full_name.partition("::")
        kernel = functools.partial(_kernel, namespace, *name.partition(".")[::2])
        _library(namespace).impl(name, kernel, _KEY_NAME, with_keyset=True)
        _registered.add(full_name)


@contextlib.contextmanager
def recording(handler: Handler) -> Iterator[None]:
    """Calls `handler` in place of each op, with the dispatch keys that are still to run."""
    outer, _thread.handler = getattr(_thread, "handler", None), handler
    try:
        with _C._IncludeDispatchKeyGuard(_KEY), _C._SetExcludeDispatchKeyGuard(_KEY, False):
            yield
    finally:
        _thread.handler = outer


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """PyTorch logs each failure of a fake op, which it also raises."""
    logger = logging.getLogger(FakeTensorMode.__module__)
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled


def unrecorded() -> contextlib.AbstractContextManager[Any]:
    guard: contextlib.AbstractContextManager[Any] = _C._ExcludeDispatchKeyGuard(_KEY_SET)
    return guard


@contextlib.contextmanager
def eagerly() -> Iterator[None]:
    """Computes on real tensors."""
    with (
        _C.DisableTorchFunction(),
        _disable_current_modes(),
        unrecorded(),
        _C._DisableAutocast(),
        _C._DisableFuncTorch(),
        torch.no_grad(),
    ):
        yield


def python_kernel(op: Op) -> Any:
    """The dispatch key of the op's kernel for CPUs, if that is written in Python."""
    for key in ("CPU", "CompositeExplicitAutograd"):
        if _C._dispatch_has_kernel_for_dispatch_key(op.name(), key):
            is_python = f"{op.name().replace('::', '/')}/{key}" in torch.library._impls
            return getattr(_C.DispatchKey, key) if is_python else None
    return None


class Inlining(TorchDispatchMode):
    """Once autograd has seen a `torch.library` op, records the ops of its Python kernel."""

    def __init__(self, op: Op) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._op = op
        self._keys = _C._dispatch_tls_local_include_set(), _C._dispatch_tls_local_exclude_set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not self._op:
            return func(*args, **(kwargs or {}))
        with _C._ForceDispatchKeyGuard(*self._keys), torch.no_grad():
            return func._op_dk(python_kernel(func), *args, **(kwargs or {}))
