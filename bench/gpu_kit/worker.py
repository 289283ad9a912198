"""One job of the GPU kit: `check CASE`, `tool CASE` or `time CASE SYSTEM`. It prints one line."""

import array
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

import autopar
from cases import CASES, CHECKED_STEPS

KIT = Path(__file__).resolve().parent
WARM_UP_STEPS, TIMED_STEPS = 5, 20

Batch = dict[str, torch.Tensor]
Step = Callable[[Batch], float]


def make_trainer(name: str, model: torch.nn.Module) -> autopar.Trainer:
    compiled = autopar.load_executable(KIT / "examples" / f"{name}.apx")
    return autopar.Trainer(compiled, model.state_dict())


def make_pytorch_step(name: str, model: torch.nn.Module, system: str, device: str) -> Step:
    """The system "exact" computes in f32; "eager" and "compiled" in bf16."""
    model.to(device)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True, **CASES[name].adamw)
    forward = torch.compile(model) if system == "compiled" else model

    def step(batch: Batch) -> float:
        with torch.autocast(device, torch.bfloat16, enabled=system != "exact"):
            loss = forward(**{key: value.to(device) for key, value in batch.items()})
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return step


def flatten(state: Batch) -> torch.Tensor:
    return torch.cat([state[key].flatten() for key in sorted(state)])


def check(name: str) -> None:
    """Trains beside serial PyTorch on the CPU."""
    case = CASES[name]
    model = case.model()
    batches = [case.workload.batch(step) for step in range(CHECKED_STEPS)]
    start = flatten(model.state_dict())
    with make_trainer(name, model) as trainer:
        losses = [trainer.step(batch)["loss"] for batch in batches]
        actual = flatten(trainer.state_dict())
    wanted = list(map(make_pytorch_step(name, model, "exact", "cpu"), batches))
    expected = flatten(model.state_dict())
    error = ((actual - expected).norm() / (expected - start).norm()).item()
    torch.testing.assert_close(losses, wanted, rtol=case.tolerance / 10, atol=0)
    if not error <= case.tolerance:
        sys.exit(f"the weights are off by {error:.1e} of their change")
    if trainer.ranks == [0]:
        print(f"the weights are within {error:.1e} of their change")


def check_tool(name: str) -> None:
    """Has autopar-run take one step from files."""
    case = CASES[name]
    model, size = case.model(), case.workload
    ids = torch.randint(size.vocabulary, (size.batch_size * size.length + 1,))
    with tempfile.TemporaryDirectory() as folder:
        with make_trainer(name, model) as trainer:
            trainer.save_weights(folder)
        tokens = Path(folder, "tokens")
        tokens.write_bytes(array.array("H", ids.tolist()).tobytes())
        command = [KIT / "bin/autopar-run", KIT / "examples" / f"{name}.apx", "--format", "json"]
        command += ["--weights", folder, "--tokens", tokens, "--token-type", "u16"]
        output = subprocess.check_output([*command, "--feed", "tokens=ids,targets=next"])
    loss = json.loads(output.splitlines()[0])["outputs"]["loss"]
    wanted = model(ids[:-1].view(size.batch_size, -1), ids[1:].view(size.batch_size, -1)).item()
    torch.testing.assert_close(loss, wanted, rtol=case.tolerance / 10, atol=0)
    print(f"its loss is {loss:.5f}, and PyTorch's {wanted:.5f}")


def time_steps(name: str, system: str) -> None:
    """Each step takes its batch from the host, and gives its loss back."""
    model = CASES[name].model()
    if system == "autopar":
        trainer = make_trainer(name, model)

        def step(batch: Batch) -> float:
            return trainer.step(batch)["loss"]
    else:
        step = make_pytorch_step(
            name, model, system, "cuda" if torch.cuda.is_available() else "cpu"
        )
    seconds = []
    for number in range(WARM_UP_STEPS + TIMED_STEPS):
        batch = CASES[name].workload.batch(number)
        begin = time.perf_counter()
        loss = step(batch)
        seconds.append(time.perf_counter() - begin)
    print(json.dumps({"seconds": statistics.median(seconds[WARM_UP_STEPS:]), "loss": loss}))


if __name__ == "__main__":
    {"check": check, "tool": check_tool, "time": time_steps}[sys.argv[1]](*sys.argv[2:])
