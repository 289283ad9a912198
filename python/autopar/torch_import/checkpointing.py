"""Makes each call of `torch.utils.checkpoint` a region that the compiler recomputes."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.utils.checkpoint
from torch.autograd.graph import saved_tensors_hooks
from torch.utils._python_dispatch import TorchDispatchMode

from .dispatch import eagerly, unrecorded
from .edges import next_node_number
from .failures import Refusal
from .memory import Storage
from .model_recorder import ModelRecorder
from .patching import patched
from .precision import is_autocast_enabled
from .snapshot import Snapshot
from .tape import Origin, Ref, now

Function = Callable[..., Any]

_CONVERT = torch.ops.aten._to_copy.default
_CHANGES_ITS_INPUTS = (
    "a checkpointed function reads state or a variable that changes before PyTorch recomputes it, "
    "so its gradients belong to other values than its results: pass that as an argument, take the "
    "write out of the checkpoint, or use the strategy's recompute"
)
_LOSSY = (
    "these saved_tensors_hooks change what the backward pass reads: take them out, and save memory "
    "with the strategy's recompute or amp"
)


class _Recomputed(BaseException):
    """Stops a recomputation once the backward pass has all that it needs."""


def _autocast_type() -> torch.dtype | None:
    return torch.get_autocast_dtype("cpu") if is_autocast_enabled("cpu") else None


@dataclass
class _Region:
    run: Callable[[], Any]
    origin: Origin
    stops_early: bool
    start: int = field(default_factory=now)
    autocast: torch.dtype | None = field(default_factory=_autocast_type)
    is_reentrant: bool = False
    assigns: bool = False
    saves: int = 0
    read: set[Storage] = field(default_factory=set)
    # The backward pass takes these values from the recomputation.
    results: list[Ref] = field(default_factory=list)

    @property
    def writes(self) -> bool:
        return self.assigns or any(x.born < self.start < x.written for x in self.read)


class Checkpoints:
    def __init__(self, recorder: ModelRecorder, assignments: Callable[[], Any]) -> None:
        """The result of `assignments` changes whenever the model gives state another storage."""
        self._recorder, self._assignments = recorder, assignments
        self._regions: list[_Region] = []
        self._is_own_hook = False
        self.agreements: list[tuple[Ref, Ref, str]] = []

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        module, name = torch.utils.checkpoint, "_checkpoint_without_reentrant_generator"
        name += "_impl" if hasattr(module, f"{name}_impl") else ""
        with (
            patched(module.CheckpointFunction, "apply", self._reentrant),
            patched(module, name, self._not_reentrant),
            patched(saved_tensors_hooks, "__enter__", self._enter_hooks),
        ):
            yield

    def refuse_split_hooks(self, hooked: Mapping[str | None, set[int | None]]) -> None:
        """Each reentrant region has a backward pass of its own, which calls the hooks again.

        `hooked` has the regions that send a gradient to each parameter with a hook.
        """
        for name, numbers in hooked.items():
            regions = [self._regions[x] for x in numbers if x is not None]
            reentrant = [x for x in regions if x.is_reentrant]
            if reentrant and len(numbers) > 1:
                raise Refusal(
                    f"'{name}' is used both in this reentrant checkpoint and elsewhere, so its "
                    "gradient hook would see each part alone: set use_reentrant=False",
                    reentrant[0].origin.location,
                )

    def check_recomputation(self, used: set[int | None], snapshot: Callable[[], Snapshot]) -> None:
        """Runs the regions that write nothing again, only to see that they compute the same."""
        if not (regions := [x for x in self._used(used) if not x.writes]):
            return
        with eagerly():
            before, checks = snapshot(), len(self._recorder.checks)
        for region in regions:
            self._run_again(region)
        del self._recorder.checks[checks:]
        with eagerly():
            before.restore()

    def repeat_writes(self, used: set[int | None]) -> None:
        """PyTorch's backward pass runs a region again, and so moves running statistics twice."""
        for region in self._used(used):
            if region.writes:
                self._run_again(region)

    def _used(self, numbers: set[int | None]) -> list[_Region]:
        """Lists the regions with these numbers, in the order of the backward pass."""
        return [region for number, region in enumerate(self._regions) if number in numbers][::-1]

    def _run_again(self, region: _Region) -> None:
        again = _Region(region.run, region.origin, region.stops_early)
        with contextlib.ExitStack() as stack:
            stack.enter_context(contextlib.suppress(_Recomputed))
            stack.enter_context(self._recorder.within(region.origin))
            if region.autocast != again.autocast:
                stack.enter_context(torch.autocast("cpu", region.autocast, bool(region.autocast)))
            stack.enter_context(self._inside(again, None, region.saves))
            returned = region.run()
        if region.is_reentrant:
            again.results = self._with_gradients(returned)
            if len(again.results) != len(region.results):
                raise Refusal(_CHANGES_ITS_INPUTS, region.origin.location)
        pairs = zip(region.results, again.results, strict=False)
        self.agreements += [(*pair, _CHANGES_ITS_INPUTS) for pair in pairs]

    @contextlib.contextmanager
    def _region(
        self, run: Callable[[], Any], *, stops_early: bool = False, is_reentrant: bool = False
    ) -> Iterator[_Region]:
        """Records a checkpointed region. A nested one becomes part of the outermost."""
        region = _Region(run, self._recorder.here(), stops_early, is_reentrant=is_reentrant)
        if self._recorder.watch or not torch.is_grad_enabled():
            yield region
            return
        self._regions.append(region)
        before = self._assignments()
        with self._inside(region, len(self._regions) - 1):
            yield region
        region.assigns = self._assignments() != before

    @contextlib.contextmanager
    def _inside(self, region: _Region, number: int | None, saves: int = 0) -> Iterator[None]:
        recorder = self._recorder

        def count(tensor: torch.Tensor) -> torch.Tensor:
            region.saves += 1
            if region.saves == saves:
                recorder.halt = _Recomputed()
            return self._saved(tensor)

        outer, recorder.context = recorder.context, recorder.context._replace(region=number)
        recorder.watch = region.read, region.results
        try:
            with contextlib.ExitStack() as stack:
                if region.stops_early:
                    self._is_own_hook = True
                    stack.enter_context(saved_tensors_hooks(_unseen(count), lambda x: x))
                yield
        finally:
            recorder.context, recorder.watch, recorder.halt = outer, None, None
            # Autocast converts a weight once in each of its blocks.
            region.results = [x for x in region.results if x.call.op is not _CONVERT]

    def _not_reentrant(self, original: Function, *args: Any, **kwargs: Any) -> Iterator[None]:
        bound = inspect.signature(original).bind(*args, **kwargs)
        bound.apply_defaults()
        given: Mapping[str, Any] = bound.arguments
        # A selective policy only says what to keep.
        first, second = (
            contextlib.nullcontext() if isinstance(context, TorchDispatchMode) else context
            for context in given["context_fn"]()
        )

        def recompute() -> None:
            with second:
                given["fn"](*given["args"], **given["kwargs"])

        with first, self._region(recompute, stops_early=given.get("early_stop", True)):
            yield

    def _reentrant(self, original: Function, function: Function, _: bool, *args: Any) -> Any:
        """Gradients pass only if an argument wants one, and only through the returned tensors."""
        torch.utils.checkpoint.check_backward_validity(args)
        if not torch.is_grad_enabled() or not any(map(_wants_gradient, args)):
            with torch.no_grad():
                return function(*args)
        first, outer = next_node_number(), len(self._recorder.sealed)
        with self._region(lambda: function(*args), is_reentrant=True) as region:
            results = function(*args)
        last = next_node_number()
        # A weight that autocast converted in here would pass no gradient to its later users.
        torch.clear_autocast_cache()
        region.results = self._with_gradients(results)
        returned: Sequence[Any] = results if isinstance(results, tuple) else [results]
        returned = [x.clone() if _wants_gradient(x) else x for x in returned]
        self._recorder.sealed[outer:] = first, last
        return tuple(returned) if isinstance(results, tuple) else returned[0]

    def _with_gradients(self, results: Any) -> list[Ref]:
        returned = results if isinstance(results, tuple) else [results]
        return [self._recorder.read(x) for x in returned if _wants_gradient(x)]

    def _saved(self, tensor: torch.Tensor) -> torch.Tensor:
        """A node that held its own result would never be freed."""
        return tensor.detach() if tensor.grad_fn else self._recorder.stand_in(tensor)

    def _enter_hooks(self, original: Function, hooks: Any) -> Any:
        """Hooks that only move what is saved change no gradient, and are left out."""
        if not self._is_own_hook:
            with torch._C.DisableTorchFunction():
                probe = torch.rand(2, 2, dtype=torch.float32, device="cpu")
            back = hooks.unpack_hook(hooks.pack_hook(probe))
            self.agreements.append((self._recorder.read(probe), self._recorder.read(back), _LOSSY))
            hooks = saved_tensors_hooks(_unseen(self._saved), lambda x: x)
        self._is_own_hook = False
        return original(hooks)


def _wants_gradient(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and x.requires_grad


def _unseen(function: Function) -> Function:
    def call(tensor: torch.Tensor) -> Any:
        with torch._C.DisableTorchFunction(), unrecorded():
            return function(tensor)

    return call
