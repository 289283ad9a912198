"""Random models under random meshes and options, against the same training on one rank.

AUTOPAR_TEST_CASES sets how many cases there are. A case depends on its seed alone; neighbouring
seeds share a model and a serial run, because those cost more than the case.

To add an option, write a function that draws its value and list it in MATHEMATICS or EXECUTION.
"""

import functools
import math
import os
import random

import pytest
import torch

import autopar
from random_models import RandomModel
from training import History, assert_equal_states, assert_same_training

pytestmark = pytest.mark.filterwarnings("ignore::autopar.StrategyWarning")

CASES = int(os.environ.get("AUTOPAR_TEST_CASES", "30"))
CASES_PER_MODEL, CASES_PER_SERIAL_RUN = 6, 3
MOST_RANKS = 12
CHUNKS = {"gpipe": [1], "1f1b": [1], "interleaved": [2, 2, 3], "zb-h1": [1], "zb-v": [2]}
# Each run rounds its own partial sums, so they differ by some units of the format's precision.
AMP_TOLERANCES = {"bf16": 16 * 2.0**-8, "f16": 16 * 2.0**-11}


def some(draw, choices):
    return draw.sample(choices, draw.randint(1, min(len(choices), 3)))


def some_keys(draw, **choices):
    return {key: draw.choice(values) for key, values in choices.items() if draw.random() < 0.5}


def get_axes(strategy):
    pairs = (axis.split("=") for axis in strategy["mesh"].split(","))
    return {name: int(size) for name, size in pairs}


def draw_optimizer(draw, model, strategy):
    kind = draw.choice(["sgd", "adam", "adamw", "lamb"])
    # A large eps keeps Adam from magnifying the rounding error of a gradient that is zero.
    own = some_keys(draw, momentum=[0.8]) if kind == "sgd" else {"eps": 1e-2}
    optimizer = {"type": kind, "lr": 0.02, **own}
    optimizer |= some_keys(draw, clip_norm=[0.05, 1.0], weight_decay=[0.1])
    if "weight_decay" in optimizer and draw.random() < 0.6:
        optimizer["no_decay"] = some(draw, ["*.bias", "*.norm.*", "head.weight", "blocks.0.*"])
    return optimizer


def draw_amp(draw, model, strategy):
    if model.head.weight.dtype == torch.float64:
        return None
    amp = {"dtype": draw.choice(["bf16", "f16"]), "level": draw.choice(["O1", "O2"])}
    if amp["dtype"] == "f16" or draw.random() < 0.3:
        amp["init_loss_scaling"] = 256
        amp |= draw.choice([{"incr_every_n_steps": 2}, {"use_dynamic_loss_scaling": False}])
    return amp | some_keys(draw, custom_black_varnames=[["head"], ["*.up.weight"]])


def draw_gradient_merge(draw, model, strategy):
    return {"k_steps": draw.choice([2, 2, 3]), **some_keys(draw, avg=[True, False])}


def draw_mesh(draw, model, strategy):
    """The stages are drawn once, or the limit on ranks would make them rare."""
    sizes = {
        "dp": [1, 2, 2, 3, 4, 6],
        "sharding": [0, 0, 0, 2, 3],
        "tp": [0, 0, 2, 2, 3],
        "sep": [0, 0, 2, 2, 3],
        "ep": [0, 2, 2, 2, 3, 4] if "experts" in model.features else [0] * 9 + [2],
        "pp": [draw.choice([0, 0, 0, 2, 2, 2, 3, 4])],
    }
    while True:
        axes = [(name, size) for name in sizes if (size := draw.choice(sizes[name]))]
        if math.prod(size for _, size in axes) <= MOST_RANKS:
            draw.shuffle(axes)
            return ",".join(f"{name}={size}" for name, size in axes)


def draw_shares(draw, model, strategy):
    axes = [(name, size) for name, size in get_axes(strategy).items() if draw.random() < 0.7]
    return {name: draw.choices([1, 1, 2, 3, 5.5], k=size) for name, size in axes}


def draw_cuts(draw, model, count):
    """Draws module names that all start at different places, or None if there are too few."""
    inner = ["up", "activation", draw.choice(["down", "down.weight"])]
    if "attention" in model.features:
        inner += ["attention", "attention.out"]
    if "experts" in model.features:
        inner += ["mixture"]
    blocks = [f"blocks.{number}" for number in range(len(model.blocks))]
    names = [*blocks, *(f"{block}.{name}" for block in blocks for name in inner), "head"]
    return draw.sample(names, count) if count <= len(names) else None


def draw_pipeline(draw, model, strategy):
    if "pp" not in (axes := get_axes(strategy)):
        return None
    while True:
        schedule = draw.choice(list(CHUNKS))
        pipeline = {"schedule": schedule, "chunks": draw.choice(CHUNKS[schedule])}
        pieces = axes["pp"] * pipeline["chunks"]
        # The compiler can always cut before each block and before the head.
        if pieces <= len(model.blocks) + 2 and draw.random() < 0.7:
            return pipeline
        if cuts := draw_cuts(draw, model, pieces - 1):
            return pipeline | {"cuts": cuts}


def draw_sequence_parallel(draw, model, strategy):
    return True if "tp" in get_axes(strategy) else None


def draw_context_parallel(draw, model, strategy):
    return draw.choice(["gather", "heads", "ring", "ring"]) if "sep" in get_axes(strategy) else None


def draw_resident_weights(draw, model, strategy):
    return (
        strategy["amp"] | {"resident_weights": draw.random() < 0.6} if "amp" in strategy else None
    )


def draw_layouts(draw, model, strategy):
    axes = [name for name in get_axes(strategy) if name != "pp"]
    if "tp" in axes and draw.random() < 0.6:
        layouts = {"*.up.weight": "tp,_", "*.down.weight": "_,tp"}
        if "attention" in model.features:
            layouts |= {"*.qkv.weight": "tp,_", "*.out.weight": "_,tp"}
        if "experts" in model.features:
            layouts |= {"*.mixture.first": "_,tp,_", "*.mixture.second": "_,tp,_"}
        return layouts | some_keys(draw, **{"head.weight": ["tp,_"]})
    if "tp" not in axes and draw.random() < 0.7:
        return None
    layouts = {}
    for name, parameter in some(draw, list(model.named_parameters())):
        dims = ["_"] * parameter.dim()
        is_due = "tp" in axes and not layouts
        dims[draw.randrange(len(dims))] = "tp" if is_due else draw.choice(axes)
        layouts[name] = ",".join(dims)
    return layouts


def draw_sharding(draw, model, strategy):
    axes, stage = get_axes(strategy), draw.randint(1, 3)
    size = axes.get("sharding", axes["dp"])
    degrees = [degree for degree in range(2, size + 1) if size % degree == 0] or [1]
    prefetch = some_keys(draw, prefetch=[0, 1, 2, 9]) if stage == 3 else {}
    return {"stage": stage, **some_keys(draw, degree=degrees), **prefetch}


def draw_micro_batches(draw, model, strategy):
    count = draw.choice([2, 2, 3, 4, model.batch_size, model.batch_size + 1])
    return count if draw.random() < (0.8 if "pipeline" in strategy else 0.6) else None


def draw_recompute(draw, model, strategy):
    patterns = ["blocks.*", "blocks.0", "blocks.*.up", "blocks.*.norm", "blocks.*.*", "head", "*"]
    return {draw.choice(["modules", "checkpoints"]): some(draw, patterns)}


def draw_experts(draw, model, strategy):
    return {"capacity": draw.choice([1, 2, 5, 16])} if "experts" in model.features else None


def draw_communication(draw, model, strategy):
    sizes = [1, 300, 2000, 1 << 30]
    keys = some_keys(draw, bucket_bytes=sizes, last_bucket_bytes=sizes, nccl_comm_num=[2, 3])
    if "amp" in strategy:
        keys |= some_keys(draw, fp32_allreduce=[False])
    ranks = math.prod(get_axes(strategy).values())
    node_sizes = [size for size in range(2, ranks) if ranks % size == 0]
    if node_sizes and draw.random() < 0.7:
        keys |= {"hierarchical_allreduce": True, "ranks_per_machine": draw.choice(node_sizes)}
    return keys


# Each key's chance, and what draws its value, given the keys before it. None leaves it out.
# The serial run has the keys that decide what is computed; the others must change nothing.
MATHEMATICS = {
    "optimizer": (1.0, draw_optimizer),
    "amp": (1.0, draw_amp),
    "gradient_merge": (0.35, draw_gradient_merge),
}
EXECUTION = {
    "mesh": (1.0, draw_mesh),
    "shares": (0.4, draw_shares),
    "layouts": (1.0, draw_layouts),
    "pipeline": (1.0, draw_pipeline),
    "sequence_parallel": (0.5, draw_sequence_parallel),
    "context_parallel": (0.85, draw_context_parallel),
    "amp": (0.7, draw_resident_weights),
    "loss_block_tokens": (0.4, lambda draw, model, strategy: draw.choice([1, 3, 8])),
    "experts": (0.5, draw_experts),
    "sharding": (0.6, draw_sharding),
    "micro_batches": (1.0, draw_micro_batches),
    "recompute": (0.5, draw_recompute),
    "communication": (0.6, draw_communication),
}


def extend(strategy, options, model, seed):
    strategy = dict(strategy)
    for key, (chance, draw_value) in options.items():
        # With a generator for each key, a new option leaves the others' values as they were.
        draw = random.Random(f"{key} {seed}")
        if draw.random() < chance and (value := draw_value(draw, model, strategy)) is not None:
            strategy[key] = value
    return strategy


def predict_refusal(model, strategy):
    # A block's second call reads the batch's mean from the buffer that its first call wrote.
    feeds_back = (
        "batch_statistics" in model.features or {"buffer", "shared_block"} <= model.features
    )
    if feeds_back and "micro_batches" in strategy:
        return "combines the whole batch"
    return None


def run(model, compiled):
    with autopar.Trainer(compiled, model.state_dict()) as trainer:
        outputs = [trainer.step(batch) for batch in model.batches]
        outputs.append(trainer.evaluate(model.batches[0]))
        return History(outputs, trainer.state_dict())


@functools.lru_cache(maxsize=1)
def import_model(number):
    """AMP leaves f64 alone, so every third model is f32 and trains under it."""
    model = RandomModel(number, torch.float32 if number % 3 == 2 else torch.float64)
    return model, autopar.from_torch(model, model.batches[0])


def draw_serial(number):
    model, program = import_model(number * CASES_PER_SERIAL_RUN // CASES_PER_MODEL)
    return model, program, extend({}, MATHEMATICS, model, number)


@functools.lru_cache(maxsize=1)
def run_serially(number):
    model, program, strategy = draw_serial(number)
    return run(model, autopar.compile(program, strategy))


def draw_case(seed):
    model, program, serial = draw_serial(seed // CASES_PER_SERIAL_RUN)
    return model, program, extend(serial, EXECUTION, model, seed)


def assert_same_up_to_rounding(model, actual, expected, tolerance):
    """A tensor's error counts against how far training moved it."""
    for got, wanted in zip(actual.outputs, expected.outputs, strict=True):
        assert got == pytest.approx(wanted, rel=tolerance)
    for name, start in model.state_dict().items():
        got, wanted = actual.state[name].double(), expected.state[name].double()
        assert (got - wanted).norm() <= tolerance * (wanted - start).norm(), name


@pytest.mark.parametrize("seed", range(CASES))
def test_a_random_strategy_matches_the_serial_run(seed, monkeypatch):
    model, program, strategy = draw_case(seed)
    print(model, strategy, sep="\n")  # Shown if the case fails.
    if refusal := predict_refusal(model, strategy):
        with pytest.raises(autopar.Error, match=refusal):
            autopar.compile(program, strategy)
        del strategy["micro_batches"]

    expected = run_serially(seed // CASES_PER_SERIAL_RUN)
    compiled = autopar.compile(program, strategy)
    monkeypatch.setenv("AUTOPAR_POISON", str(seed % 2))
    actual = run(model, compiled)
    assert [step.keys() for step in actual.outputs] == [step.keys() for step in expected.outputs]
    if "amp" in strategy:
        assert_same_up_to_rounding(
            model, actual, expected, AMP_TOLERANCES[strategy["amp"]["dtype"]]
        )
    else:
        assert_same_training(model, actual, expected)

    monkeypatch.setenv("AUTOPAR_EAGER_WAIT", "1")
    without_overlap = run(model, compiled)
    assert without_overlap.outputs == actual.outputs
    assert_equal_states(without_overlap.state, actual.state)


@pytest.mark.parametrize("seed", range(0, CASES, 7))
def test_local_sgd_depends_on_the_replicas_alone(seed):
    model, program, strategy = draw_case(seed)
    axes = get_axes(strategy)
    replicas = [name for name in axes if name in ("dp", "sharding")]
    strategy.pop("amp", None)
    strategy.pop("sharding", None)
    if predict_refusal(model, strategy):
        del strategy["micro_batches"]
    layouts = strategy.get("layouts", {})
    strategy |= {
        "optimizer": {"type": "sgd", "lr": 0.05, "momentum": 0.5},
        "communication": {"local_sgd": {"k_steps": 99, "begin_step": 0}},
        "layouts": {n: x for n, x in layouts.items() if set(x.split(",")).isdisjoint(replicas)},
    }
    print(model, strategy, sep="\n")
    plain = {key: strategy[key] for key in (*MATHEMATICS, "communication") if key in strategy}
    plain["mesh"] = ",".join(f"{name}={axes[name]}" for name in replicas)
    plain["shares"] = {n: x for n, x in strategy.get("shares", {}).items() if n in replicas}
    actual, expected = (run(model, autopar.compile(program, each)) for each in (strategy, plain))
    assert_same_training(model, actual, expected)


@pytest.mark.parametrize("seed", range(CASES))
def test_verify_finds_no_fault_in_a_random_strategy(seed):
    model, program, strategy = draw_case(seed)
    if predict_refusal(model, strategy):
        del strategy["micro_batches"]
    if seed % 4 == 0 and "tp" in get_axes(strategy):
        del strategy["layouts"]  # The compiler then chooses them.
    verdict = autopar.verify(program, strategy, model.state_dict(), model.batches[0])
    assert verdict, (str(verdict), strategy)
