"""Replaces a part of PyTorch or Python for the tracing thread alone."""

import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from typing import Any


@contextlib.contextmanager
def patched(owner: Any, name: str, replacement: Callable[..., Any]) -> Iterator[None]:
    """`replacement` gets the original function before its arguments."""
    original, thread = getattr(owner, name), threading.get_ident()
    is_own, stored = name in vars(owner), inspect.getattr_static(owner, name)

    @functools.wraps(original)
    def choose(*args: Any, **kwargs: Any) -> Any:
        if threading.get_ident() != thread:
            return original(*args, **kwargs)
        return replacement(original, *args, **kwargs)

    setattr(owner, name, staticmethod(choose) if isinstance(stored, classmethod) else choose)
    try:
        yield
    finally:
        setattr(owner, name, stored) if is_own else delattr(owner, name)
