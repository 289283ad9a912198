"""Keeps an engine whose state is the model's and the optimizers', and replaces it when it must."""

import contextlib
from collections.abc import Iterator

import torch

from .. import checkpoints
from ..compiler import Compiled, compile_quietly
from ..engine import Engine
from ..errors import Error
from ..program import Program
from ..torch_import.optimizers import Update
from .host import Host
from .optimizer_state import OptimizerState
from .programs import Programs
from .strategies import Strategies

_CALLS = "ap.calls"
_NO_PROGRAM = "module {\n  ap.entry @evaluate {\n  }\n}\n"


class Session:
    def __init__(
        self, programs: Programs, host: Host, optimizers: OptimizerState, strategies: Strategies
    ) -> None:
        self.programs, self.host, self.optimizers = programs, host, optimizers
        self.strategies = strategies
        self.engine: Engine | None = None
        # The engine's update, if it trains. Until one does, no state lives in an engine alone.
        self.update: Update | None = None
        self.is_closed = False
        # An engine without state, through which the processes talk until there is another.
        self._lobby: Engine | None = None
        # The masters and counters of an engine that is being replaced.
        self.carried: dict[str, torch.Tensor] = {}

    def require_open(self) -> None:
        if self.is_closed:
            raise Error("the trainer is closed")

    def any_engine(self) -> Engine:
        self.require_open()
        if not self.engine and not self._lobby:
            keys = self.strategies.without_model(has_weights=False)
            compiled = compile_quietly(Program(_NO_PROGRAM), keys)
            self._lobby = Engine([compiled], self.strategies.place(compiled), None)
        engine = self.engine or self._lobby
        assert engine
        return engine

    def engine_with_weights(self) -> Engine:
        self.require_open()
        self.host.guard.take_over()
        self.follow_tensors()
        engine = self._started()
        self.take_edits()
        return engine

    def follow_tensors(self) -> None:
        if not self.host.is_current():
            self.stop("the model's tensors have changed")
            self.optimizers.forget()
            self.host.guard.take_over()

    def _started(self) -> Engine:
        if not self.engine:
            program = Program(self.programs.weights_only().text())
            self.start(
                compile_quietly(program, self.strategies.without_model(has_weights=True)), None
            )
        assert self.engine
        return self.engine

    def start(self, compiled: Compiled, update: Update | None) -> None:
        """Makes an engine from the model and the optimizers, and from a checkpoint that waits."""
        self._close_engines()
        host, load = self.host, self.host.pending
        engine = Engine([compiled], self.strategies.place(compiled), None)
        with engine.closed_on_failure():
            for info in engine.state.values():
                if info.role == "constant":
                    raise Error(
                        f"the model reads '{info.names[0]}', which is on the meta device, in no "
                        "state_dict, and set by no initialiser: give it real values, or pass init"
                    )
            if load:
                host.edited()
            if not load or (load.is_partial and not load.takes_weights_only):
                host.upload(engine, host.tensors)
            elif load.is_partial or not update:
                host.upload(engine, [name for name, x in host.tensors.items() if not x.is_meta])
            if update:
                self.optimizers.upload(engine, update, is_zero=True)
            if load:
                folder, number, is_partial = load.folder, load.number, load.is_partial or not update
                engine.calls.run(
                    "load", lambda own: checkpoints.load(own, folder, number, False, is_partial)
                )
                host.upload(engine, [name for name in host.tensors if name in host.overrides])
            if load and load.takes_weights_only:
                self._reset_training(engine, update)
            carried = {name: x for name, x in self.carried.items() if name in engine.state}
            engine.fill(carried, carried.__getitem__)
        if update:
            self.optimizers.is_stale = bool(load and not load.takes_weights_only)
            host.pending, host.overrides, self.carried = None, set(), {}
        self.engine, self.update = engine, update

    def _reset_training(self, engine: Engine, update: Update | None) -> None:
        state = {
            x: info for x, info in engine.state.items() if info.role in ("optimizer", "counter")
        }
        names = [name for name in state if not name.endswith(".master")]
        engine.fill(
            names,
            lambda x: torch.zeros((), dtype=getattr(torch, state[x].dtype)).expand(state[x].shape),
        )
        if update:
            self.optimizers.upload(engine, update)

    def stop(self, reason: str) -> None:
        """Gives the state back to the model and the optimizers, for the next engine."""
        if self.engine and self.update:
            if self.host.has_meta_tensors:
                raise Error(
                    f"{reason}, so the state must be laid out anew, but the model is on the meta "
                    "device: save a checkpoint, and load it into a new trainer with partial=True"
                )
            if (
                _CALLS in self.engine.state
                and self.engine.fetch(_CALLS) % self.strategies.merged_steps
            ):
                raise Error(f"{reason} in the middle of a gradient accumulation: finish that first")
            self.sync()
            replaced = {f"{name}.master" for name in self.host.edited()}
            self.carried = {
                name: self.engine.fetch(name)
                for name, info in self.engine.state.items()
                if info.role in ("optimizer", "counter") and name not in replaced
                if name.startswith("ap.") or name.endswith(".master")
            }
        self.host.edited()
        self._close_engines()
        self.host.rescan()

    def take_edits(self) -> None:
        """Gives the engine what the user has written into the model."""
        if self.engine and (names := self.host.edited()):
            self.host.upload(self.engine, names)

    def sync(self, *, with_optimizers: bool = True) -> None:
        if self.host.behind():
            self.require_open()
            self.host.edited()
            self.host.write_back(self._started())
        if with_optimizers and self.optimizers.is_stale and self.engine and self.update:
            self.optimizers.write_back(self.engine, self.update)

    @contextlib.contextmanager
    def preparing(self, name: str) -> Iterator[None]:
        """Tells the other processes if this one refuses its batch."""
        with self.engine.preparing(name) if self.engine else contextlib.nullcontext():
            yield

    def _close_engines(self) -> None:
        engines, self.engine, self._lobby, self.update = (
            (self.engine, self._lobby),
            None,
            None,
            None,
        )
        for engine in filter(None, engines):
            checkpoints.close(engine.calls)

    def close(self) -> None:
        self.is_closed = True
        self.host.release()
        self._close_engines()
