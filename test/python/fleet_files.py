"""Has real Paddle save strategies: `fleet_files.py FOLDER`. It runs under Paddle 2.6 too.

Each field of the descriptor gets a file `PATH.on` in which it is switched on, and `PATH.off`, which
differs only in that field. The strategies in `SCRIPTS` are set as a user's script sets them.
"""

import sys
from pathlib import Path

import paddle
from paddle.distributed import fleet

SCRIPTS = {
    "untouched": {},
    "dynamic": {
        "hybrid_configs": {"dp_degree": 2, "pp_degree": 2, "mp_degree": 1, "sharding_degree": 2},
        "pipeline_configs": {"accumulate_steps": 2},
    },
    "static": {
        "amp": True,
        "amp_configs": {"decr_ratio": 0.7, "custom_black_list": ["elementwise_div", "mul"]},
        "sharding": True,
        "sharding_configs": {"sharding_degree": 2, "mp_degree": 2, "gradient_merge_acc_step": 4},
        "lamb": True,
        "lamb_configs": {"exclude_from_weight_decay": [".b_0", "偏置"]},
    },
    "tuned": {"a_sync": False, "build_strategy": paddle.static.BuildStrategy()},
    "servers": {"a_sync": True, "fs_client_param": {"user": "someone", "passwd": "secret"}},
}
# Other fields than the message's own switch, without which a field means nothing.
CONTEXT = {
    "fp16_allreduce": "amp: true",
    "hierarchical_allreduce_inter_nranks": "hybrid_configs { dp_degree: 4 }",
    "pipeline_configs": "hybrid_configs { pp_degree: 2 }",
}
VALUES = {
    "a_sync": True,
    "amp_configs.decr_ratio": 0.5,
    "dgc_configs.sparsity": 0.5,
    "pipeline_configs.schedule_mode": "F-then-B",
}


def is_repeated(field):
    return field.is_repeated if hasattr(field, "is_repeated") else field.label == 3


def walk(message, outer=()):
    for field in message.fields:
        yield from (
            walk(field.message_type, (*outer, field)) if field.message_type else [(*outer, field)]
        )


def choose_value(field):
    default = field.default_value
    if field.enum_type:
        return next(x.number for x in field.enum_type.values if x.number != default)
    if field.type == field.TYPE_BOOL:
        return not default
    if field.type == field.TYPE_STRING:
        return "exp"
    return 2 if is_repeated(field) else max(default + 1, 2)


def save_field(folder, fields):
    path, strategy = ".".join(field.name for field in fields), fleet.DistributedStrategy()
    switch = fields[0].name.removesuffix("_configs")
    if switch != fields[0].name and hasattr(strategy.strategy, switch):
        # With a switch that is refused, its fields would never be looked at.
        setattr(
            strategy.strategy, switch, switch not in ("lars", "adaptive_localsgd", "qat", "a_sync")
        )
    (folder / "context").write_text(CONTEXT.get(fields[0].name, ""))
    strategy.load_from_prototxt(folder / "context")
    strategy.save_to_prototxt(folder / f"{path}.off")
    message, leaf = strategy.strategy, fields[-1]
    for field in fields[:-1]:
        message = getattr(message, field.name)
        message = message.add() if is_repeated(field) else message
    value = VALUES.get(path, choose_value(leaf))
    if is_repeated(leaf):
        getattr(message, leaf.name).append(value)
    else:
        setattr(message, leaf.name, value)
    strategy.save_to_prototxt(folder / f"{path}.on")


def save_defaults(folder, all_fields):
    """Every field that is outside lists and has a default is written out with it."""
    strategy = fleet.DistributedStrategy()
    for fields in all_fields:
        if not any(map(is_repeated, fields)):
            message = strategy.strategy
            for field in fields[:-1]:
                message = getattr(message, field.name)
            setattr(message, fields[-1].name, fields[-1].default_value)
    for name in ("a_sync", "a_sync_configs", "trainer_desc_configs", "fs_client_param"):
        strategy.strategy.ClearField(name)
    strategy.save_to_prototxt(folder / "defaults.prototxt")


def main(folder):
    all_fields = list(walk(fleet.DistributedStrategy().strategy.DESCRIPTOR))
    for fields in all_fields:
        save_field(folder, fields)
    save_defaults(folder, all_fields)
    for name, settings in SCRIPTS.items():
        strategy = fleet.DistributedStrategy()
        for key, value in settings.items():
            setattr(strategy, key, value)
        strategy.save_to_prototxt(folder / f"{name}.prototxt")


main(Path(sys.argv[1]))
