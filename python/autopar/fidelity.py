"""Compares one step of a compiled model with one of eager PyTorch."""

import math
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch

from .compiler import Strategy, compile, get_targets
from .errors import Error, StrategyWarning
from .planning import Verdict, explain, verify_program
from .program import Program
from .torch_import import import_model
from .torch_import.arguments import bare_model, example_batch, usual_types
from .torch_import.eager import Settings, Step, eager_step
from .torch_import.runs import LossFunction
from .trainer import Trainer

# A tensor's relative error may always reach this, for the narrowest type in use.
_TOLERANCES = {torch.bfloat16: 3e-2, torch.float16: 4e-3, torch.float32: 1e-4, torch.float64: 1e-9}
# The error may also be this many times what rounding causes in PyTorch itself.
_NOISE_FACTOR = 8
_FOR_GPUS = ("target", "cuda_arch", "tf32", "cpu_features", "cluster")


class _Difference(NamedTuple):
    kind: str
    name: str
    error: float
    size: float


def verify_model(
    model: torch.nn.Module,
    batch: Mapping[str, Any],
    strategy: Strategy = None,
    *,
    loss: LossFunction | None = None,
) -> Verdict:
    model = bare_model(model)
    if any(tensor.is_meta for tensor in (*model.parameters(), *model.buffers())):
        raise Error("verify: a model on the meta device cannot run; verify its imported program")
    text = import_model(model, batch, loss, is_steady=True).text()
    program = Program(text, f"<{type(model).__name__}>")
    asked = explain(program, strategy).report["strategy"]
    runnable, how = _comparable(asked)
    try:
        expected = eager_step(model, batch, loss, how)
    except Error:
        if not (types := usual_types(model, example_batch(batch))):
            raise
        how = how._replace(types=types)
        expected = eager_step(model, batch, loss, how)
    # The loss scale comes down until no gradient overflows, as it would in training.
    while not _is_finite(expected) and how.loss_scale > 1:
        how = how._replace(loss_scale=max(how.loss_scale / 16, 1))
        expected = eager_step(model, batch, loss, how)
    if not _is_finite(expected):
        raise Error(
            "verify: PyTorch's step gives NaN, which would equal anything; give another batch"
        )
    actual = _compiled_step(program, runnable, model, batch, how, expected)

    in_use = {
        how.autocast,
        *(x.dtype for x in (*expected.state.values(), *actual.outputs.values())),
    }
    tolerance = max(_TOLERANCES.get(dtype, 0) for dtype in in_use if dtype)
    differences = list(_differences(actual, expected))
    wrong = [x for x in differences if not x.error <= tolerance * x.size]
    if wrong:
        other = how._replace(autocast=None, is_shaken=how.autocast is None)
        noise = {
            x[:2]: x.error for x in _differences(eager_step(model, batch, loss, other), expected)
        }
        wrong = [x for x in wrong if not x.error <= _NOISE_FACTOR * noise[x[:2]]]
    if wrong:
        return _blame(
            wrong, len(differences), verify_program(program, asked, model.state_dict(), batch)
        )
    message = f"all {len(differences)} outputs, gradients and tensors of the state are PyTorch's"
    if "cuda" in get_targets(asked):
        message += ", but the GPU's code did not run"
    return Verdict(True, message, len(differences), len(differences), "", "", "", "")


def _comparable(asked: dict[str, Any]) -> tuple[dict[str, Any], Settings]:
    """Returns the strategy for CPUs, with an optimizer that shows gradients, and eager settings."""
    if {"local_sgd", "dgc"} & asked.get("communication", {}).keys():
        raise Error(
            "verify: local SGD and gradient compression differ from PyTorch by design; verify the "
            "strategy without them"
        )
    on_gpus = "cuda" in get_targets(asked)
    strategy = {key: value for key, value in asked.items() if not (on_gpus and key in _FOR_GPUS)}
    amp, merge = asked.get("amp"), asked.get("gradient_merge", {})
    if "optimizer" in asked:
        strategy["optimizer"] = {"type": "sgd"}
    return strategy, Settings(
        trains="optimizer" in asked,
        autocast=amp and {"bf16": torch.bfloat16, "f16": torch.float16}[amp["dtype"]],
        loss_scale=(amp or {}).get("init_loss_scaling", 1),
        calls=int(merge.get("k_steps", 1)),
        averages=merge.get("avg", True),
    )


def _is_finite(step: Step) -> bool:
    has_nan = any(x.isnan().any() for x in step.outputs.values())
    return not has_nan and all(x.isfinite().all() for x in step.gradients.values())


def _compiled_step(
    program: Program,
    strategy: dict[str, Any],
    model: torch.nn.Module,
    batch: Mapping[str, Any],
    how: Settings,
    expected: Step,
) -> Step:
    """Reads the state from a step at the rate 0, and the gradients from one at a huge rate."""
    if "init_loss_scaling" in strategy.get("amp", {}):
        strategy["amp"] = strategy["amp"] | {"init_loss_scaling": how.loss_scale}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", StrategyWarning)
        compiled = compile(program, strategy)

    def run(rate: float) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
        with Trainer(compiled, model.state_dict(), transport="threads") as trainer:
            for _ in range(how.calls):
                outputs = trainer.step(batch, rate) if how.trains else trainer.evaluate(batch)
            return outputs, trainer.state_dict()

    outputs, state = run(0)
    outputs = {
        name: torch.as_tensor(outputs[name], dtype=x.dtype) for name, x in expected.outputs.items()
    }
    if not how.trains:
        return Step(outputs, expected.state, {})
    largest = max((x.abs().max().item() for x in expected.gradients.values()), default=0) or 1
    reach = 12 if any(x.dtype == torch.float16 for x in state.values()) else 40
    rate = 2.0 ** min(reach - math.frexp(largest)[1], 100)
    _, moved = run(rate)
    names = (name for name, weight in model.named_parameters() if weight.is_floating_point())
    gradients = {name: (state[name].double() - moved[name].double()) / rate for name in names}
    return Step(outputs, state, gradients)


def _differences(actual: Step, expected: Step) -> Iterator[_Difference]:
    for kind, got, wanted in zip(("output", "value", "gradient"), actual, expected, strict=True):
        # What should be 0, such as the gradient of a key's bias, is the rounding of larger terms.
        typical = _root_mean_square(wanted.values()) / 100 if kind == "gradient" else 0
        for name in wanted | got:
            a, b = (x.get(name, torch.zeros(())).double() for x in (got, wanted))
            error = torch.where((a == b) | (a.isnan() & b.isnan()), 0, a - b).norm().item()
            size = b.nan_to_num(0, 0, 0).norm().item() + typical * math.sqrt(b.numel())
            is_exact = not wanted.get(name, a).is_floating_point()
            yield _Difference(kind, name, error, 0 if is_exact else size)


def _root_mean_square(tensors: Any) -> float:
    count = sum(x.numel() for x in tensors)
    return math.sqrt(sum(x.square().sum().item() for x in tensors) / max(count, 1))


def _blame(wrong: list[_Difference], count: int, parallel: Verdict) -> Verdict:
    """`parallel` compares the parallel program with the imported one."""
    if not parallel:
        return parallel
    kind, name, error, size = wrong[0]
    amount = f" by {error / size:.3g} of its size" if size else ""
    others = f", and so do {len(wrong) - 1} more of {count} tensors" if wrong[1:] else ""
    message = (
        f"the {kind} of '{name}' differs from PyTorch's{amount}{others}; in f64 the parallel "
        "program is the imported one, so the cause is the import or the precision"
    ).replace("the output of ", "the output ")
    phase = "backward" if kind == "gradient" else "forward"
    return Verdict(False, message, count, count, "", phase, name.rpartition(".")[0], "")
