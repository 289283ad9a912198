"""Decides, for each training argument, whether the trainer can honour it."""

import dataclasses
from typing import Any

import transformers

from .._native import runtime_api
from ..compiler import Strategy, get_targets, read_given_keys
from ..errors import Error

# The loop of transformers acts on these itself, around the compiled step.
_LEFT_TO_TRANSFORMERS = """
    output_dir per_device_train_batch_size num_train_epochs max_steps seed data_seed use_cpu
    learning_rate lr_scheduler_type lr_scheduler_kwargs warmup_steps warmup_ratio
    optim optim_args optim_target_modules weight_decay adam_beta1 adam_beta2 adam_epsilon
    logging_strategy logging_steps logging_first_step logging_dir log_on_each_node
    logging_nan_inf_filter include_num_input_tokens_seen log_level log_level_replica disable_tqdm
    report_to run_name project trackio_space_id trackio_bucket_id trackio_static_space_id
    eval_strategy eval_steps eval_delay per_device_eval_batch_size prediction_loss_only
    eval_on_start eval_do_concat_batches eval_use_gather_object eval_accumulation_steps
    include_for_metrics batch_eval_metrics bf16_full_eval fp16_full_eval
    save_only_model save_strategy save_steps save_on_each_node save_total_limit
    push_to_hub hub_token hub_private_repo hub_model_id hub_strategy hub_always_push hub_revision
    load_best_model_at_end metric_for_best_model greater_is_better
    resume_from_checkpoint ignore_data_skip restore_callback_states_from_checkpoint
    accelerator_config dataloader_drop_last dataloader_num_workers dataloader_pin_memory
    dataloader_persistent_workers dataloader_prefetch_factor dataloader_multiprocessing_context
    dataloader_in_order remove_unused_columns label_names train_sampling_strategy group_by_length
    length_column_name skip_memory_metrics do_train do_eval do_predict local_rank ddp_backend
    full_determinism sortish_sampler predict_with_generate generation_max_length
    generation_num_beams generation_config
"""
# These reach the compiled step, through the traced model and loss or through the strategy.
_COMPILED = """
    gradient_accumulation_steps average_tokens_across_devices max_grad_norm label_smoothing_factor
    bf16 fp16 tf32 use_cache neftune_noise_alpha ddp_timeout
    activation_checkpointing activation_checkpointing_kwargs
    gradient_checkpointing gradient_checkpointing_kwargs
"""
# These tune parts that do not run, or belong to an argument that is refused.
_WITHOUT_EFFECT = """
    torch_compile torch_compile_backend torch_compile_mode torch_empty_cache_steps
    ddp_find_unused_parameters ddp_bucket_cap_mb ddp_static_graph ddp_broadcast_buffers
    fsdp_config liger_kernel_config
"""
_REFUSED = {
    "fsdp": "shard with strategy={'sharding': {'stage': 3}}",
    "deepspeed": "shard with strategy={'sharding': {'stage': 3}}",
    "parallelism_config": "give the mesh in the strategy, as in strategy={'mesh': 'dp=2,tp=2'}",
    "use_liger_kernel": "autopar compiles its own kernels, so leave it out",
    "auto_find_batch_size": "leave it out, and the planner fits the batch with micro-batches",
    "debug": "its hooks need the model's values, which a compiled step does not show",
    "enable_jit_checkpoint": "it also saves between the backward pass and the update, which are "
    "one call here; set control.should_save in a callback's on_step_end",
}
_KNOWN = {*f"{_LEFT_TO_TRANSFORMERS} {_COMPILED} {_WITHOUT_EFFECT}".split(), *_REFUSED}
_OPTIMIZERS = ("adamw_torch", "adamw_torch_fused", "adafactor", "sgd", "adagrad", "rmsprop")
_FROM_ARGUMENTS = {"optimizer": "optim", "gradient_merge": "gradient_accumulation_steps"}


def unknown_fields(kind: type) -> list[dataclasses.Field[Any]]:
    """The fields that transformers declares and this module does not know. A subclass's own fields
    are its author's to read."""
    declared = {
        name
        for base in kind.__mro__
        if base.__module__.partition(".")[0] == "transformers"
        for name in getattr(base, "__dataclass_fields__", ())
    }
    return [x for x in dataclasses.fields(kind) if x.init and x.name in declared - _KNOWN]


def check_arguments(args: transformers.TrainingArguments) -> None:
    for name, way_out in _REFUSED.items():
        if getattr(args, name, None):
            raise Error(f"the training argument '{name}' cannot be honoured: {way_out}")
    for field in unknown_fields(type(args)):
        factory, value = field.default_factory, getattr(args, field.name)
        if value != (field.default if factory is dataclasses.MISSING else factory()):
            raise Error(
                f"the training argument '{field.name}' of transformers {transformers.__version__} "
                f"is {value!r}, but autopar does not know it: leave it at its default"
            )
    if (launched := runtime_api.count_processes()) != args.world_size:
        raise Error(
            f"{launched} processes were launched, but transformers counts {args.world_size}: "
            "on CPUs, set use_cpu=True in the training arguments"
        )
    if args.world_size > 1 and not getattr(args.accelerator_config, "even_batches", True):
        raise Error(
            "the training argument 'accelerator_config' cannot have even_batches=False, since "
            "every process takes part in every batch"
        )


def check_optim(args: transformers.TrainingArguments) -> None:
    if (name := getattr(args.optim, "value", args.optim)) not in _OPTIMIZERS:
        raise Error(
            f"the training argument optim='{name}' cannot be honoured: choose one of "
            f"{', '.join(_OPTIMIZERS)}, or pass an optimizer written in PyTorch in optimizers="
        )


def make_strategy(
    given: Strategy, args: transformers.TrainingArguments, precision: str
) -> dict[str, Any]:
    """The user's strategy, with what it leaves unset taken from the arguments."""
    keys: dict[str, Any] = read_given_keys(given)
    for key in keys.keys() & _FROM_ARGUMENTS.keys():
        raise Error(
            f"the strategy has '{key}', which the training arguments decide: remove the key, and "
            f"set {_FROM_ARGUMENTS[key]}"
        )
    keys["seed"] = keys["seed"] or args.seed
    keys["target"] = keys["target"] or ("cuda" if args.device.type == "cuda" else "cpu")
    if args.tf32 and "cuda" in get_targets(keys):
        keys["tf32"] = True
    if precision == "bf16":
        keys.setdefault("amp", {"dtype": "bf16"})
    elif precision == "fp16":
        # These are the defaults of PyTorch's GradScaler.
        scaling = {"init_loss_scaling": 65536, "incr_every_n_steps": 2000, "incr_ratio": 2}
        scaling_down = {"decr_every_n_nan_or_inf": 1, "decr_ratio": 0.5}
        keys.setdefault("amp", {"dtype": "f16", **scaling, **scaling_down})
    elif precision != "no":
        raise Error(f"the mixed precision '{precision}' cannot be honoured: use bf16 or fp16")
    return keys
