"""Runs a model on fake tensors, once or several times in a row, and leaves it as it was."""

import contextlib
import gc
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.jit._fuser import optimized_execution

from . import adapting, dispatch
from .blame import Readers, Run, blame
from .branches import Branches
from .carried import carried_value, probe
from .chance import drawn_once, uniform_draws_as_intervals
from .checkpointing import Checkpoints
from .failures import Refusal
from .fixed import FixedInputs
from .gradients import Gradients
from .libraries import with_static_libraries
from .mixtures import with_experts_recognized
from .model_recorder import ModelRecorder
from .outputs import named_outputs
from .precision import Autocasts
from .routed_ops import with_routed_ops
from .snapshot import Snapshot
from .source import Location
from .state import State, carried_tensor, expire
from .tape import BATCH, Call, Geometry, Marker, Origin, Trace
from .tracing import Tracer, with_set_traced

LossFunction = Callable[[Any, dict[str, torch.Tensor]], Any]


@dataclass
class Subject:
    """The model to trace, with its example batch and settings."""

    model: torch.nn.Module
    batch: Mapping[str, torch.Tensor]
    loss: LossFunction | None
    fake_mode: FakeTensorMode
    # Whether dropout is off, and each other draw a constant.
    is_steady: bool
    # The tensors that the program returns beside the scalars.
    outputs: Sequence[str] = ()
    # The inputs that the program converts before the model gets them.
    types: Mapping[str, torch.dtype] = field(default_factory=dict)
    autocasts: Autocasts = field(default_factory=Autocasts)
    fixed: FixedInputs = field(default_factory=FixedInputs)

    @property
    def paths(self) -> dict[int, str]:
        return {id(module): path for path, module in self.model.named_modules()}

    def snapshot(self) -> Snapshot:
        return Snapshot({"": self.model, "loss": self.loss})


@dataclass
class Traces:
    """A first run in each mode, and one that follows earlier steps. The two must be alike."""

    training: tuple[Trace, Trace]
    evaluation: tuple[Trace, Trace]
    # This is the error message if the two differ.
    suspicion: str


def trace(subject: Subject) -> Traces:
    branches = Branches()
    return branches.explore(lambda: _trace(subject, branches))


def trace_once(subject: Subject) -> Trace:
    def run() -> Trace:
        with _runs(subject, branches) as runs:
            return runs.first()

    branches = Branches()
    return branches.explore(run)


def _trace(subject: Subject, branches: Branches) -> Traces:
    is_training = any(module.training for module in subject.model.modules())
    with _runs(subject, branches) as runs:
        first = runs.first()
        if subject.autocasts.has_pretended:
            # Values that the first run cached must not make the next one agree with it.
            runs.rewind()
            runs.first(pretends=False)
        training = first, runs.again()
        suspicion = runs.suspicion
        runs.refuse_counters()
        if not is_training:
            return Traces(training, training, suspicion)
        later = runs.again(evaluates=True)
        runs.rewind()
        return Traces(training, (runs.first(evaluates=True), later), suspicion)


@contextlib.contextmanager
def _runs(subject: Subject, branches: Branches) -> Iterator["_Runs"]:
    dispatch.register_new_ops()
    with contextlib.ExitStack() as stack:
        # What the runs allocate stays alive until they end, so collecting would only take time.
        if gc.isenabled():
            gc.disable()
            stack.callback(gc.enable)
        stack.enter_context(dispatch.quietly())
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.random.fork_rng(devices=[]))
        stack.enter_context(adapting.with_traceable_averages(subject.model))
        stack.enter_context(adapting.without_conversions(subject.model))
        stack.enter_context(with_routed_ops())
        stack.enter_context(with_experts_recognized())
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(optimized_execution(False))
        stack.enter_context(torch.autograd.set_multithreading_enabled(False))
        stack.enter_context(torch.autograd.set_detect_anomaly(False))
        runs = _Runs(subject, branches)
        stack.callback(runs.close)
        yield runs


class _Runs:
    def __init__(self, subject: Subject, branches: Branches) -> None:
        self._subject, self._branches = subject, branches
        self._paths, self._state = subject.paths, State(subject.model)
        self._recorder = ModelRecorder(
            self._paths,
            self._state.names,
            branches,
            subject.autocasts,
            subject.fixed,
            is_steady=subject.is_steady,
        )
        self._tracer = Tracer(self._recorder)
        # By id, the state that training changes.
        self._changing = set(self._state.trainable)
        # The model before each run, and after the last.
        self._snapshots = [subject.snapshot()]
        self._recorder.stand_ins.names = {
            key: name for key, (name, _) in self._snapshots[0].tensors.items()
        }
        self.suspicion = (
            "the model gives another program each time it runs, but a compiled program is the same "
            "in every step: pass what changes in the batch"
        )

    def rewind(self) -> None:
        """Makes the next run a first one again."""
        self._next()
        self._undo()
        self._recorder.stand_ins.renew(everything=True)

    def close(self) -> None:
        self._undo()
        self._recorder.finish()
        self._snapshots.clear()
        self._recorder.leaks.mend()

    def _undo(self) -> None:
        for snapshot in reversed(self._snapshots):
            snapshot.restore()
        for tensor, requires_grad in self._tracer.flags.values():
            tensor.requires_grad_(requires_grad)
        del self._snapshots[1:]
        self._tracer = Tracer(self._recorder)

    def first(self, *, evaluates: bool = False, pretends: bool = True) -> Trace:
        self._subject.autocasts.pretends = pretends
        try:
            return self._run(evaluates)
        finally:
            self._subject.autocasts.pretends = False

    def again(self, *, evaluates: bool = False) -> Trace:
        """Runs a later step. A first run's random draw may fill a cache, but this one's recurs."""
        self._next()
        with uniform_draws_as_intervals():
            traced = self._run(evaluates, recomputes=True)
            if draw := self._blame(self._snapshots[-1].generators_used(), evaluates=evaluates):
                generator, location = draw
                raise Refusal(drawn_once(f"'{generator}'"), location)
        return traced

    def refuse_counters(self) -> None:
        """Runs once more, with stand-ins for the Python values that the last run changed."""
        if arrays := self._snapshots[-1].arrays_changed():
            name, location = self._blame(arrays) or (next(iter(arrays)), Location())
            raise Refusal(carried_value(name), location)
        changes = list(self._snapshots[-1].changes())
        self._next()
        if not (names := probe(changes, self._snapshots[-1].holders)):
            return
        try:
            self._run(evaluates=False)
        except Exception as failure:
            refusal = Refusal(carried_value(names[0]))
            raise refusal.with_traceback(failure.__traceback__) from None

    def _blame(self, readers: Readers, *, evaluates: bool = False) -> tuple[str, Location] | None:
        """Finds the generator or array that the model itself changes, and the line that does so."""

        def next_run() -> Run:
            self._next()
            return lambda: self._run(evaluates)

        return blame(next_run, readers, self._paths) if readers else None

    def _next(self) -> None:
        before, after = self._snapshots[-1], self._subject.snapshot()
        tensors = expire(self._recorder, before, after, self._changing)
        for change in before.changes():
            if isinstance(change.new, torch.Tensor):
                tensors.append(change.name)
            elif "_hooks" not in change.name:
                self.suspicion = carried_value(change.name)
                break
        else:
            self.suspicion = carried_tensor(tensors[0]) if tensors else self.suspicion
        self._snapshots.append(after)
        self._recorder.stand_ins.renew()

    def _run(self, evaluates: bool, *, recomputes: bool = False) -> Trace:
        subject, recorder, tracer = self._subject, self._recorder, self._tracer
        checkpoints = Checkpoints(
            recorder,
            lambda: (self._state.assigned(), [time for _, time in tracer.rebound.values()]),
        )
        recorder.start(sys._getframe())
        with (
            subject.fake_mode,
            dispatch.recording(recorder),
            torch.enable_grad(),
            recorder.autocasts.watched(),
            checkpoints.watched(),
            tracer.with_checks(),
            with_set_traced(),
            with_static_libraries(subject.model, recorder),
            tracer,
        ):
            if evaluates:
                subject.model.eval()
            batch = {name: self._input(name, example) for name, example in subject.batch.items()}
            result = subject.loss(subject.model, batch) if subject.loss else subject.model(**batch)
            outputs = named_outputs(result, subject.outputs, must_be_loss=subject.loss is not None)
            self._branches.end_of_run()
            outputs = {name: recorder.stand_in(x) for name, x in outputs.items()}
            with torch._C.DisableTorchFunction():
                values = {name: recorder.use(x) for name, x in outputs.items()}
            traced = Trace(values, recorder.checks, agreements=checkpoints.agreements)
            recorder.checks, end = traced.backward_checks, Origin(recorder.origin.location)
            if not evaluates and "loss" in outputs and outputs["loss"].requires_grad:
                gradients = Gradients(recorder, tracer, self._state.tensors, self._state.trainable)
                gradients.follow(outputs["loss"])
                checkpoints.refuse_split_hooks(gradients.hooked)
                if recomputes:
                    checkpoints.check_recomputation(gradients.regions, subject.snapshot)
                checkpoints.repeat_writes(gradients.regions)
                traced.rules, traced.trained = gradients.rules, gradients.trained
            # The writes belong to the forward pass, whatever was traced last.
            recorder.origin = end
            with torch._C.DisableTorchFunction():
                traced.writes = self._state.take_writes(recorder)
        if not evaluates:
            changed = traced.trained | {id(own) for own, _ in traced.writes}
            self._changing |= changed
            self._state.refuse_shared_storage(recorder, changed)
        return traced

    def _input(self, name: str, example: torch.Tensor) -> torch.Tensor:
        with torch._C.DisableTorchFunction():
            geometry = Geometry.dense(tuple(example.shape), example.dtype)
            call = Call(Marker.INPUT, [name, example], {}, [geometry], Origin(), BATCH)
            tensor = self._recorder.tensor(call.results[0])
            tensor = self._subject.fixed.admit(name, example, tensor, self._recorder)
            return tensor.to(self._subject.types.get(name, tensor.dtype))
