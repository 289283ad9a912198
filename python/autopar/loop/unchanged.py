"""Shows quickly that nothing has changed, so that most steps need no search for what has.

A model has thousands of attributes, and a GPU waits while they are read. So each test here is one
loop inside the interpreter, and is stricter than the search that it saves.
"""

import operator
from collections.abc import Collection, Iterable, Sequence
from itertools import chain
from typing import Any

import torch


class Contents:
    """The keys of some dictionaries and sets, and the identities of their values."""

    def __init__(self, containers: Sequence[Collection[Any]]) -> None:
        self._empty = [x for x in containers if not x]
        self._filled = [x for x in containers if x]
        self._views = [x.values() for x in self._filled if isinstance(x, dict)]
        self._sizes = list(map(len, self._filled))
        self._keys = list(chain.from_iterable(self._filled))
        self._values = list(chain.from_iterable(self._views))

    def hold(self) -> bool:
        return (
            not any(self._empty)
            and list(map(len, self._filled)) == self._sizes
            and list(chain.from_iterable(self._filled)) == self._keys
            and are_same(chain.from_iterable(self._views), self._values)
        )


class Properties:
    """Some attributes of each of a list of tensors."""

    def __init__(self, tensors: Iterable[torch.Tensor], *names: str) -> None:
        self._tensors, self._get = list(tensors), operator.attrgetter(*names)
        self._values = self._read()

    def hold(self) -> bool:
        return self._values is not None and self._read() == self._values

    def _read(self) -> list[Any] | None:
        try:
            with torch._C.DisableTorchFunctionSubclass():
                return list(map(self._get, self._tensors))
        except RuntimeError:
            # An inference tensor has no version.
            return None


def are_same(first: Iterable[Any], second: Iterable[Any]) -> bool:
    """Both must be equally long."""
    return all(map(operator.is_, first, second))
