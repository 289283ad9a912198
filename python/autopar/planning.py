"""Plans, explains and verifies a strategy, without compiling it for use."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from os import PathLike
from typing import TYPE_CHECKING, Any, overload

from . import batches, files
from ._native import compiler_api, dlpack
from .compiler import Strategy, make_request
from .program import Program

if TYPE_CHECKING:
    import torch


def plan(program: Program, strategy: Strategy = None) -> dict[str, Any]:
    """The complete strategy that the planner makes of one with unset keys. `auto` is implied."""
    planned: dict[str, Any] = json.loads(compiler_api.plan(make_request("plan", program, strategy)))
    return planned


@dataclass(frozen=True)
class Explanation:
    """A plan's time, memory, layouts, collectives and alternatives. `str` gives them as text."""

    report: dict[str, Any] = field(repr=False)
    text: str = field(repr=False)
    html: str = field(repr=False)

    def __str__(self) -> str:
        return self.text

    def save(self, path: files.StrPath) -> None:
        """Writes the page, which needs no other file."""
        files.write(path, self.html.encode())


def explain(program: Program, strategy: Strategy = None) -> Explanation:
    forms = json.loads(compiler_api.explain(make_request("explain", program, strategy)))
    return Explanation(json.loads(forms["json"]), forms["text"], forms["html"])


@dataclass(frozen=True)
class Verdict:
    """True if the parallel program computes what the serial one does, or what PyTorch does.

    If not, `op`, `phase`, `module` and `source` are those of the first value that differs.
    """

    agrees: bool
    message: str
    values: int
    compared: int
    op: str
    phase: str
    module: str
    source: str

    def __bool__(self) -> bool:
        return self.agrees

    def __str__(self) -> str:
        return self.message


def verify_program(
    program: Program,
    strategy: Strategy = None,
    weights: Mapping[str, Any] | files.StrPath | None = None,
    batch: Mapping[str, Any] | None = None,
) -> Verdict:
    request = make_request("verify", program, strategy)
    path = bytes(files.as_path(weights)) if isinstance(weights, str | PathLike) else None
    tensors = (
        None
        if weights is None or isinstance(weights, str | PathLike)
        else dlpack.NamedTensors(weights, "the weights")
    )
    inputs = None if batch is None else batches.to_tensors(batch)
    return Verdict(**json.loads(compiler_api.verify(request, path, tensors, inputs)))


@overload
def verify(
    program: Program,
    strategy: Strategy = None,
    weights: Mapping[str, Any] | files.StrPath | None = None,
    batch: Mapping[str, Any] | None = None,
) -> Verdict: ...
@overload
def verify(
    model: torch.nn.Module,
    batch: Mapping[str, Any],
    strategy: Strategy = None,
    *,
    loss: Callable[[Any, dict[str, torch.Tensor]], Any] | None = None,
) -> Verdict: ...
def verify(*args: Any, **kwargs: Any) -> Verdict:
    """Says whether a difference is a fault or rounding.

    Given a model, it compares one step under the strategy with one of eager PyTorch, with dropout
    off in both. Given a program, it runs the serial and the parallel one in f64, and compares them
    op by op; weights or a batch that are not given are drawn at random.
    """
    subject, pytorch = args[0] if args else kwargs.get("model"), sys.modules.get("torch")
    if not pytorch or not isinstance(subject, pytorch.nn.Module):
        return verify_program(*args, **kwargs)
    from .fidelity import verify_model
    from .loop import guards

    guards.refresh([*subject.parameters(), *subject.buffers()])
    with guards.lifted():
        return verify_model(*args, **kwargs)
