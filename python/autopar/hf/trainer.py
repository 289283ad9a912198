"""The trainers of `transformers`, whose loop stays and whose steps are compiled."""

import functools
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import transformers

from ..compiler import Strategy
from ..errors import Error
from . import arguments, processes
from .accelerator import Accelerator
from .callbacks import events_that_read
from .job import Job
from .objective import as_batch

_EXTRA_STATE = "autopar_state.safetensors"
_Prediction = tuple[Any, Any, Any]


class Trainer(transformers.Trainer):
    """Takes what `transformers.Trainer` takes, and a `strategy` as `parallelize` does."""

    strategy: Strategy = None
    accelerator: Accelerator

    def __init__(self, *given: Any, strategy: Strategy = None, **named: Any) -> None:
        self.strategy = self.strategy if strategy is None else strategy
        self._job = Job(self)
        # The events before which any process has a callback that may read the model.
        self._reading_events: set[str] = set()
        _require_order(type(self))
        super().__init__(*given, **named)
        arguments.make_strategy(self.strategy, self.args, self.accelerator.precision)
        handler = self.callback_handler
        handler.call_event = functools.partial(self._call_event, handler.call_event)  # type: ignore[method-assign]

    def create_accelerator_and_postprocess(self) -> None:
        arguments.check_arguments(self.args)
        # A process is one device, however many GPUs it sees.
        self.args._n_gpu = min(self.args.n_gpu, 1)
        super().create_accelerator_and_postprocess()
        Accelerator.adopt(self.accelerator)

    def _move_model_to_device(self, model: torch.nn.Module, device: torch.device) -> None:
        """The model stays where it is, so that a GPU holds only its rank's shards."""
        for name in (name for name, x in model.named_parameters() if x.is_meta):
            raise Error(
                f"'{name}' is on the meta device, but the checkpoints of transformers need the "
                "weights in the model: load them, or train it with autopar.parallelize"
            )

    def create_optimizer(self, *given: Any, **named: Any) -> Any:
        if self.optimizer is None and self.optimizer_cls_and_kwargs is None:
            arguments.check_optim(self.args)
        return super().create_optimizer(*given, **named)

    def train(self, *given: Any, **named: Any) -> Any:
        arguments.check_arguments(self.args)
        own = events_that_read(self.callback_handler.callbacks)
        # The best model is loaded after the last epoch, over weights that must be the newest.
        own |= {"on_train_end", *["on_epoch_end"] * self.args.load_best_model_at_end}
        self._reading_events = set().union(*processes.gather(own))
        if self.model_init is not None:
            self._job.extra_state = {}
        try:
            with self._job.opened():
                return super().train(*given, **named)
        finally:
            self.accelerator.last_step = None

    def sync(self) -> None:
        """During `train`, brings the model and the optimizer up to date. All processes call it."""
        self._job.sync()

    def _call_event(self, call: Any, event: str, *given: Any, **named: Any) -> Any:
        is_alone = self.args.world_size == 1 and self.is_in_train
        added = events_that_read(self.callback_handler.callbacks) if is_alone else ()
        if event in self._reading_events or event in added:
            self.sync()
        return call(event, *given, **named)

    def training_step(
        self, model: torch.nn.Module, inputs: dict[str, Any], num_items_in_batch: Any = None
    ) -> torch.Tensor:
        if not self._job.is_open:
            raise Error("training_step also updates the weights, so it runs only inside train()")
        model.train()
        is_scaled = getattr(self, "loss_is_scaled_for_ga", None)
        if is_scaled is None:
            counts_tokens = self.model_accepts_loss_kwargs and num_items_in_batch is not None
            is_scaled = counts_tokens or self.compute_loss_func is not None
        self.accelerator.last_step = result = self._job.step(
            as_batch(self._prepare_inputs(inputs), num_items_in_batch),
            1 if is_scaled else 1 / self.current_gradient_accumulation_steps,
            ends=self.accelerator.sync_gradients,
        )
        return torch.tensor(result["loss"], device=self.args.device)

    def evaluation_loop(self, *given: Any, **named: Any) -> Any:
        with self._job.opened():
            return super().evaluation_loop(*given, **named)

    def prediction_step(
        self,
        model: torch.nn.Module,
        inputs: dict[str, Any],
        prediction_loss_only: bool,
        ignore_keys: list[str] | None = None,
        **generation: Any,
    ) -> _Prediction:
        generates = isinstance(self, transformers.Seq2SeqTrainer) and not prediction_loss_only
        if generates and getattr(self.args, "predict_with_generate", False):
            self.sync()
            with self.accelerator.autocast():
                return super().prediction_step(
                    model.to(self.args.device), inputs, False, ignore_keys, **generation
                )
        names = self.label_names
        returns_loss = inputs.get("return_loss")
        has_loss = (
            all(inputs.get(name) is not None for name in names)
            if names
            else bool(self.can_return_loss if returns_loss is None else returns_loss)
        )
        if prediction_loss_only and not has_loss:
            return None, None, None
        inputs, request = self._prepare_inputs(inputs), dict[str, Any](has_loss=has_loss)
        if not prediction_loss_only:
            config = getattr(self.model, "config", None)
            usual = getattr(config, "keys_to_ignore_at_inference", ["cache", "past_key_values"])
            request["ignored"] = list(usual if ignore_keys is None else ignore_keys)
        items = self._get_num_items_in_batch([inputs], self.args.device) if has_loss else None
        with self._job.opened():
            number, outputs = self._job.evaluate(
                as_batch(inputs, items, **request), wants_outputs=not prediction_loss_only
            )
        loss = torch.tensor(number, device=self.args.device) if has_loss else None
        if prediction_loss_only:
            return loss, None, None
        labels = _alone(tuple(inputs[name] for name in names)) if has_loss else None
        return loss, _alone(outputs), labels

    def save_model(self, *given: Any, **named: Any) -> None:
        self.sync()
        super().save_model(*given, **named)

    def _save_optimizer_and_scheduler(self, output_dir: str) -> None:
        super()._save_optimizer_and_scheduler(output_dir)
        if (state := self._job.fetch_extra_state()) and self.args.should_save:
            safetensors.torch.save_file(state, Path(output_dir, _EXTRA_STATE))

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        super()._load_optimizer_and_scheduler(checkpoint)
        if checkpoint is not None:
            path = Path(checkpoint, _EXTRA_STATE)
            try:
                self._job.extra_state = safetensors.torch.load_file(path) if path.exists() else {}
            except safetensors.SafetensorError as error:
                raise Error(f"cannot resume from '{path}': {error}") from None


class Seq2SeqTrainer(Trainer, transformers.Seq2SeqTrainer):
    """Generation runs in PyTorch, with the newest weights."""


def _alone(values: Any) -> Any:
    return values[0] if isinstance(values, tuple | list) and len(values) == 1 else values


def _require_order(kind: type) -> None:
    """The steps of a base class that comes after this module's would never run."""
    for base in kind.__mro__[kind.__mro__.index(Trainer) + 1 :]:
        for name in vars(base).keys() & {"training_step", "prediction_step"}:
            if base not in transformers.Seq2SeqTrainer.__mro__:
                raise Error(
                    f"{base.__name__}.{name} would never run: put {base.__name__} before "
                    f"autopar.hf.Trainer in the bases of {kind.__name__}"
                )
