"""Matmuls, which are all lowered as einsums."""

import string
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..primitives import reduce, reshape, transpose
from ..syntax import Number, TensorType
from ..value import Value, broadcast, functional, iota, select
from .registry import lowers


class _Labelled(NamedTuple):
    """A tensor with a label for each dimension."""

    value: Value
    labels: str

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.labels, self.value.shape, strict=True))


def _summed(term: _Labelled, needed: str) -> _Labelled:
    """Sums over the labels that are not needed."""
    dims = [dim for dim, label in enumerate(term.labels) if label not in needed]
    labels = "".join(label for label in term.labels if label in needed)
    return _Labelled(reduce("sum", term.value, dims), labels)


def _simplified(term: _Labelled, sizes: dict[str, int]) -> _Labelled:
    """Drops the dimensions that broadcast, and takes the diagonal where a label repeats."""
    value, labels = term
    for dim in reversed(range(value.rank)):
        first = labels.index(labels[dim])
        if value.shape[dim] != sizes[labels[dim]]:
            value = reshape(value, value.shape[:dim] + value.shape[dim + 1 :])
        elif first != dim:
            on_diagonal = iota(value.shape, first).eq(iota(value.shape, dim))
            value = reduce("sum", select(on_diagonal, value, 0), [dim])
        else:
            continue
        labels = labels[:dim] + labels[dim + 1 :]
    return _Labelled(value, labels)


def _multiplied(lhs: _Labelled, rhs: _Labelled, needed: str) -> _Labelled:
    """Multiplies two operands. The result has those labels of `needed` that they have, in order."""
    lhs, rhs = _summed(lhs, needed + rhs.labels), _summed(rhs, needed + lhs.labels)
    sizes = lhs.sizes | rhs.sizes
    labels = "".join(label for label in dict.fromkeys(needed) if label in sizes)
    shape = [sizes[label] for label in labels]
    if len(labels) == len(sizes):
        x, y = (
            broadcast(_ordered(term, labels), shape, _places(term, labels)) for term in (lhs, rhs)
        )
        return _Labelled(x * y, labels)
    letters = str.maketrans(dict(zip(sizes, string.ascii_letters, strict=False)))
    equation = f"{lhs.labels},{rhs.labels}->{labels}".translate(letters)
    return _Labelled(functional(f'dot "{equation}" %_, %_', [lhs.value, rhs.value], shape), labels)


def _ordered(term: _Labelled, labels: str) -> Value:
    return transpose(term.value, [term.labels.index(c) for c in labels if c in term.labels])


def _places(term: _Labelled, labels: str) -> list[int]:
    return [dim for dim, label in enumerate(labels) if label in term.labels]


def _contract(terms: Sequence[_Labelled], result: str) -> Value:
    """Multiplies from the left, as PyTorch does without a path."""
    sizes: dict[str, int] = {}
    for term in terms:
        sizes |= {label: max(size, sizes.get(label, 1)) for label, size in term.sizes.items()}
    running, *rest = (_simplified(term, sizes) for term in terms)
    while rest:
        factor, *rest = rest
        running = _multiplied(running, factor, result + "".join(term.labels for term in rest))
    return _ordered(_summed(running, result), result)


def _batch_labels(count: int) -> str:
    """Labels that no equation uses, lined up from the right."""
    return "".join(chr(ord("\N{GREEK SMALL LETTER ALPHA}") + i) for i in reversed(range(count)))


@lowers("einsum")
def einsum(out: TensorType, equation: str, operands: Sequence[Value], *_: Any) -> Value:
    inputs, arrow, result = equation.replace(" ", "").partition("->")
    terms, widest = [], 0
    for labels, operand in zip(inputs.split(","), operands, strict=True):
        hidden = operand.rank - len(labels.replace("...", ""))
        terms.append(_Labelled(operand.to(out.dtype), labels.replace("...", _batch_labels(hidden))))
        widest = max(widest, hidden)
    if not arrow:
        result = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    return _contract(terms, result.replace("...", _batch_labels(widest)))


@lowers("matmul mm bmm mv dot")
def matmul(out: TensorType, x: Value, y: Value) -> Value:
    rows, columns = "m" * (x.rank > 1), "n" * (y.rank > 1)
    lhs = _Labelled(x, _batch_labels(x.rank - 2) + rows + "k")
    rhs = _Labelled(y, _batch_labels(y.rank - 2) + "k" + columns)
    return _contract([lhs, rhs], _batch_labels(max(x.rank, y.rank) - 2) + rows + columns)


@lowers("addmm baddbmm addmv")
def addmm(out: TensorType, bias: Value, x: Value, y: Value, beta: Number, alpha: Number) -> Value:
    result = matmul(out, x, y) * alpha
    return result if beta == 0 else result + bias * beta


@lowers("addbmm")
def addbmm(out: TensorType, bias: Value, x: Value, y: Value, beta: Number, alpha: Number) -> Value:
    result = einsum(out, "bmk,bkn->mn", [x, y]) * alpha
    return result if beta == 0 else result + bias * beta


@lowers("bilinear")
def bilinear(out: TensorType, x: Value, y: Value, weight: Value, bias: Value | None) -> Value:
    result = einsum(out, "...i,oij,...j->...o", [x, weight, y])
    return result if bias is None else result + bias


@lowers("linear")
def linear(out: TensorType, x: Value, weight: Value, bias: Value | None) -> Value:
    if weight.rank == 2 and x.dtype.is_floating_point:
        if bias is None:
            return functional("linear %_, %_", [x, weight], out.shape)
        if bias.shape == weight.shape[:1]:
            return functional("linear %_, %_, %_", [x, weight, bias], out.shape)
    result = matmul(out, x, transpose(weight, range(weight.rank)[::-1]))
    return result if bias is None else result + bias
