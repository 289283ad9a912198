"""Tensors whose shape and dtype are known, and whose values are made on request."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import torch


class Lazy(NamedTuple):
    # A tensor on the meta device with the shape and dtype of what `make` returns.
    like: torch.Tensor
    make: Callable[[], torch.Tensor]
    # The names of the stored tensors that it is made from.
    keys: tuple[str, ...] = ()


class LazyWeights(Mapping[str, torch.Tensor]):
    """Makes a full tensor at each look-up, and keeps none."""

    def __init__(self, tensors: Mapping[str, Lazy]) -> None:
        self._tensors = tensors

    def __getitem__(self, name: str) -> torch.Tensor:
        make = self._tensors[name].make
        with plainly():
            return make().contiguous()

    def __contains__(self, name: object) -> bool:
        return name in self._tensors

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)


@contextlib.contextmanager
def plainly() -> Iterator[None]:
    """Computes on the CPU, whatever device, autocast and gradient mode the caller has set."""
    with torch.no_grad(), torch.device("cpu"), torch.autocast("cpu", enabled=False):
        yield


def meta_like(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")


def held(tensor: torch.Tensor) -> Lazy:
    """A tensor that is in memory already."""
    return Lazy(meta_like(tensor), tensor.detach)


def widened(stored: Lazy, dtype: torch.dtype) -> Lazy:
    """Casts to a dtype that holds both the stored values and those of `dtype`."""
    if dtype.is_floating_point and dtype != stored.like.dtype:
        dtype = torch.promote_types(stored.like.dtype, dtype)
    return Lazy(stored.like.to(dtype), lambda: stored.make().to(dtype), stored.keys)


def list_names(names: Iterable[str], limit: int = 10) -> str:
    return list_some([f"'{name}'" for name in names], limit)


def list_some(items: list[str], limit: int = 10) -> str:
    rest = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + rest
