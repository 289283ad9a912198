"""Running totals, products and extremes along one dimension."""

from collections.abc import Callable
from typing import Any

from ..primitives import concat, gather, narrow, reshape, resized, scan
from ..syntax import TensorType
from ..value import Value, compare, iota, select, unary, widened
from .arithmetic import logaddexp
from .registry import axis, lowers


def _doubled(x: Value, dim: int, combine: Callable[[Value, Value], Value]) -> Value:
    """After each round an element combines the `reach` inputs that end with it."""
    size, reach = x.shape[dim], 1
    while reach < size:
        pairs = combine(narrow(x, dim, 0, size - reach), narrow(x, dim, reach, size - reach))
        x, reach = concat([narrow(x, dim, 0, reach), pairs], dim), 2 * reach
    return x


def _register_scan(name: str, run: Callable[[Value, int], Value]) -> None:
    @lowers(name)
    def entry(out: TensorType, x: Value, dim: int, *_: Any) -> Value:
        x = reshape(widened(x.to(out.dtype)), x.shape or [1])
        return reshape(run(x, axis(dim, x.rank)).to(out.dtype), out.shape)


_register_scan("cumsum", scan)
_register_scan("cumprod", lambda x, dim: _doubled(x, dim, Value.__mul__))
_register_scan("logcumsumexp", lambda x, dim: _doubled(x, dim, logaddexp))


def _register_extreme(name: str, predicate: str) -> None:
    @lowers(name)
    def entry(out: TensorType, x: Value, dim: int) -> list[Value]:
        """Among equal elements the last wins, and a NaN beats any number."""
        x, dim = reshape(x, x.shape or [1]), axis(dim, x.rank)
        keys, dims = widened(unary("stop_gradient", x)), resized(range(x.rank), dim, -1)

        def winner(earlier: Value, later: Value) -> Value:
            old, new = gather(keys, [earlier], dims), gather(keys, [later], dims)
            return select(compare(predicate, new, old) | new.ne(new), later, earlier)

        position = _doubled(iota(x.shape, dim), dim, winner)
        return [reshape(result, out.shape) for result in (gather(x, [position], dims), position)]


_register_extreme("cummax", "ge")
_register_extreme("cummin", "le")
