"""The `Trainer` that `parallelize` returns."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from .. import checkpoints, files
from ..engine import Engine
from ..errors import Error
from ..prefetch import Loaded
from ..program import as_names
from ..trainer import Trainer
from ..weights import save_pretrained
from . import guards, hooks
from .calls import Calls
from .host import Load
from .padding import Padder
from .session import Session

# A checkpoint's status holds the optimizers' groups under this key, and the user's under "status".
_GROUPS = "autopar.param_groups"
# The frozen parameters whose state only the optimizer had.
_IDLE = "autopar.idle"
_GRADIENT = "gradient."


class ModelTrainer(Trainer):
    """Trains a PyTorch model with its own optimizers, and compiles what each call needs."""

    def __init__(
        self, session: Session, padder: Padder, outputs: Sequence[str], *, is_local: bool
    ) -> None:
        self._session, self._outputs = session, as_names(outputs, "outputs")
        self._calls = Calls(session, padder, is_local=is_local)
        self._hooks = [
            *hooks.watch_model(session.programs.model.modules(), self._refresh_model),
            *hooks.watch_optimizers(session.optimizers.with_wrapped(), self._refresh_optimizers),
        ]
        session.host.guard.refresh = self._refresh_model
        session.host.guard.hand_over = self._hand_over
        session.optimizers.refresh = self._refresh_optimizers

    @property
    def _engine(self) -> Engine:
        return self._session.engine_with_weights()

    @property
    def ranks(self) -> list[int]:
        """The ranks that run in this process. On threads, they are known from the first step on."""
        return list(self._session.any_engine().calls.ranks)

    def _data_place(self) -> tuple[int, int]:
        return self._calls.place()

    @property
    def shapes(self) -> list[dict[str, tuple[int, ...]]]:
        """The shapes of the global batches that it has compiled for, after padding."""
        return [dict(shapes) for shapes in self._calls.executables.shapes]

    def report(self) -> dict[str, Any]:
        """The report of the executable for the first step."""
        return dict(self._require_training("there is no report").report)

    def step(
        self,
        batch: Mapping[str, Any],
        lr: float | None = None,
        *,
        outputs: Sequence[str] = (),
        update: bool = False,
    ) -> dict[str, Any]:
        """Trains on one batch, with the settings that the optimizer's groups hold now."""
        if lr is not None:
            raise Error("the learning rate is the optimizer's: set 'lr' in its param_groups")
        return self._calls.run("step", batch, self._with(outputs), ends=update)

    def _prefetch(self, batch: Loaded) -> None:
        self._calls.prefetch(batch, self._with(()))

    def evaluate(self, batch: Mapping[str, Any], *, outputs: Sequence[str] = ()) -> dict[str, Any]:
        return self._calls.run("evaluate", batch, self._with(outputs), ends=False)

    def _with(self, outputs: Sequence[str]) -> list[str]:
        return list(dict.fromkeys([*self._outputs, *as_names(outputs, "outputs")]))

    def gradients(self, batch: Mapping[str, Any]) -> dict[str, torch.Tensor]:
        """The full gradient of each of the optimizer's parameters that gets one, before clipping.
        It changes no state, so the next step draws the same dropout masks."""
        result = self._calls.run("gradients", batch, (), ends=False)
        tensors = self._session.host.tensors
        named = {
            name.removeprefix(_GRADIENT): x
            for name, x in result.items()
            if name.startswith(_GRADIENT)
        }
        return {
            name: x
            if torch.is_tensor(x)
            else torch.tensor(x, dtype=torch.promote_types(tensor.dtype, torch.float32))
            for name, tensor in tensors.items()
            if (x := named.get(name)) is not None
        }

    def sync(self) -> None:
        """Writes the weights into the model, and the state into the optimizers. All processes call
        it. Tensors on the meta device are left out, and for such a model so are the optimizers."""
        self._session.require_open()
        self._session.sync(with_optimizers=not self._session.host.has_meta_tensors)

    def _refresh_model(self) -> None:
        session = self._session
        if session.host.stale and not guards.are_lifted() and session.host.behind():
            self._require_alone("the model holds older weights than its trainer")
            session.sync(with_optimizers=False)

    def _hand_over(self) -> None:
        if self._session.is_closed:
            self._require_alone("the model holds older weights than an earlier trainer")
        self.sync()

    def _refresh_optimizers(self) -> None:
        session = self._session
        if session.host.pending and not session.host.pending.takes_weights_only:
            raise Error("the optimizer's state is in a checkpoint that only the next step loads")
        if session.optimizers.is_stale:
            if not session.host.has_meta_tensors:
                self._require_alone("the optimizer holds older state than its trainer")
            session.sync()

    def _require_alone(self, fault: str) -> None:
        if self._session.is_closed:
            raise Error(f"{fault}, which was closed before sync() could finish")
        if self._session.strategies.processes > 1:
            raise Error(f"{fault}: first call trainer.sync() in every process")

    def state_dict(self) -> dict[str, torch.Tensor]:
        with guards.lifted():
            own = self._session.programs.model.state_dict(keep_vars=True)
        return {name: tensor for name, tensor in super().state_dict().items() if name in own}

    def extra_state(self, *, masters: bool = True) -> dict[str, torch.Tensor]:
        """The state that neither the model nor the optimizer holds: dropout's step, the loss scale
        and, with `masters`, the f32 masters and optimizer state of 16-bit parameters. A gradient
        accumulation is not part of it. All processes call it."""
        session = self._session
        session.require_open()
        if not session.update:
            return {k: x for k, x in session.carried.items() if masters or k.startswith("ap.")}
        rounded = {
            name
            for held in session.update.optimizers
            for name, cell in held.cells.items()
            if cell.owner and held.tree.tensors[cell.owner].itemsize == 2
        }
        engine = self._engine
        return {
            name: engine.fetch(name)
            for name, info in engine.state.items()
            if (info.role == "counter" and name.startswith("ap.") and not name.endswith("calls"))
            or (masters and info.role == "optimizer" and name.endswith(".master"))
            or (masters and name in rounded)
        }

    def load_extra_state(self, state: Mapping[str, torch.Tensor]) -> None:
        """Takes what `extra_state` gave, before the first step."""
        self._session.require_open()
        if self._session.update:
            raise Error("load_extra_state must come before the first step")
        self._session.carried = dict(state)

    def save_pretrained(self, dir: files.StrPath) -> None:
        """Writes what the model's own `save_pretrained` would, one tensor at a time. It also works
        for a model on the meta device. All processes call it."""
        engine, model = self._engine, self._session.programs.model
        with engine.together("saving the model"), guards.lifted():
            save_pretrained(model, dir, engine.state, engine.fetch, engine.calls.ranks[0] == 0)

    def _require_training(self, fault: str) -> Engine:
        self._session.require_open()
        self._session.follow_tensors()
        if not self._session.update:
            raise Error(f"{fault} before the first step on these parameters, which compiles it")
        return self._engine

    def wait_for_save(self) -> int | None:
        return super().wait_for_save() if self._session.engine else None

    def save(
        self,
        dir: files.StrPath,
        status: Any = None,
        keep_last: int | None = None,
        *,
        background: bool = False,
    ) -> int:
        """Also saves the optimizers' state and the settings of their groups."""
        engine = self._require_training("the optimizer has no state to save")
        optimizers, update = self._session.optimizers, self._session.update
        assert update
        if optimizers.has_edits(update):
            optimizers.upload(engine, update)
            optimizers.forget()
        own = {_GROUPS: optimizers.print_groups(), _IDLE: optimizers.find_idle(update)}
        return super().save(dir, own | {"status": status}, keep_last, background=background)

    def load(
        self,
        dir: files.StrPath,
        number: int | None = None,
        ignore_empty: bool = False,
        *,
        partial: bool = False,
    ) -> checkpoints.Checkpoint | None:
        """Before the first step it reads the status and the groups. That step loads the rest."""
        session = self._session
        waits = not session.update
        engine = session.any_engine()
        session.take_edits()
        if not session.engine:
            session.host.rescan()
        loaded = engine.calls.run(
            "load", lambda own: checkpoints.load(own, dir, number, ignore_empty, partial or waits)
        )
        if loaded is None:
            return None
        session.host.outdate(session.host.tensors)
        session.optimizers.is_stale = not waits
        if waits:
            session.host.pending, session.host.overrides = Load(dir, loaded.number, partial), set()
        is_own = isinstance(loaded.status, dict) and _GROUPS in loaded.status
        has_groups = not is_own or session.optimizers.restore_groups(loaded.status[_GROUPS])
        if session.update:
            session.optimizers.mark(session.update)
        if not is_own:
            return loaded
        session.optimizers.lacking = set(loaded.status[_IDLE] if waits and not partial else ())
        if not has_groups and not partial:
            raise Error(
                f"checkpoint {loaded.number} of '{dir}' is loaded, but its optimizer had another "
                "number of groups, so their settings are not; pass partial=True to go on"
            )
        return loaded._replace(status=loaded.status["status"])

    def __exit__(self, kind: Any = None, error: Any = None, *_: object) -> None:
        if error is None:
            return self.close()
        try:
            # The other processes may never come to a sync.
            self._close(syncs=self._session.strategies.processes == 1)
        except Error as failure:
            error.add_note(f"autopar: the model keeps its older weights: {failure}")

    def close(self) -> None:
        """Writes the weights and the optimizers' state back, and stops the ranks."""
        self._close(syncs=True)

    def _close(self, *, syncs: bool) -> None:
        session = self._session
        if session.is_closed:
            return
        try:
            # A refused edit must not cost the trained weights.
            with contextlib.ExitStack() as afterwards:
                if syncs:
                    afterwards.callback(self.sync)
                    session.host.edited()
        # After an interrupt it stays open, since it may have the only copy of the weights.
        except Exception:
            self._release()
            raise
        self._release()

    def _release(self) -> None:
        session = self._session
        try:
            session.close()
        finally:
            # After a failure, the hooks go on refusing the older weights.
            if not session.host.behind():
                session.optimizers.release()
                for hook in self._hooks:
                    hook.remove()
