"""Steps through a loader, and takes each batch from it while the step before runs."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from .batches import MAX_DIMENSIONS
from .errors import Error
from .prefetch import Loaded

_IMMUTABLE = {bool, int, float, str, type(None)}


class Steps(Iterator[dict[str, Any]]):
    """Like `map(step, loader)`, it can go on after an error, which a generator could not."""

    def __init__(
        self,
        step: Callable[[Mapping[str, Any]], dict[str, Any]],
        prefetch: Callable[[Loaded], None],
        loader: Iterable[Mapping[str, Any]],
    ) -> None:
        """`prefetch` prepares a batch during the step before, and may leave that undone."""
        self._step, self._prefetch, self._batches = step, prefetch, iter(loader)
        # At most one of them is filled: with the next batch, or with what loading it raised.
        self._next: list[Any] = []
        self._errors: list[Exception] = []

    def __next__(self) -> dict[str, Any]:
        self._load()
        if self._errors:
            raise self._errors.pop()
        batch = self._next.pop()
        # Any other batch may still lie in the loader's memory, so the loader waits for its step.
        if isinstance(batch, Loaded):
            batch.meanwhile = self._load
        return self._step(batch)

    def _load(self) -> None:
        if self._next or self._errors:
            return
        try:
            self._next.append(batch := _copy_batch(next(self._batches)))
            if isinstance(batch, Loaded):
                self._try_prefetch(batch)
        except StopIteration:
            # The original's traceback would keep the running step's batch and buffer.
            self._errors.append(StopIteration())
        except Exception as error:
            self._next.clear()
            self._errors.append(error)

    def _try_prefetch(self, batch: Loaded) -> None:
        try:
            self._prefetch(batch)
        except Error:
            # The step will refuse it again, and then in all processes.
            batch.prefetched = None


class _UnknownKindError(Exception):
    pass


def _copy_batch(batch: Any) -> Any:
    """Returns the batch itself if it has a value that cannot be copied."""
    if not isinstance(batch, Mapping):
        return batch
    values = dict(batch.items())
    try:
        # The labels are often the same tensor as the ids.
        copies = {key: _copy(x, 0) for key, x in {id(x): x for x in values.values()}.items()}
    except _UnknownKindError:
        return batch
    return Loaded({name: copies[id(x)] for name, x in values.items()})


def _copy(value: Any, depth: int) -> Any:
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if type(value) in _IMMUTABLE:
        return value
    if torch and isinstance(value, torch.Tensor):
        return value.clone()
    if numpy and isinstance(value, numpy.ndarray | numpy.generic):
        return value.copy()
    if type(value) not in (list, tuple) or depth == MAX_DIMENSIONS:
        raise _UnknownKindError
    is_flat = _IMMUTABLE.issuperset(map(type, value))
    return type(value)(value if is_flat else [_copy(item, depth + 1) for item in value])
