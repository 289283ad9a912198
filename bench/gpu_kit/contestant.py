"""Times one system on one benchmark: `contestant.py BENCHMARK SYSTEM EXECUTABLE`.

It prints a line of JSON when it is ready, and another after the turn that each line of its input
asks for. A turn starts from the initial weights. Between turns it gives most of the GPU's memory
back, since all systems would not fit together.
"""

import json
import sys
import time
from collections.abc import Callable

import torch

import autopar
from files import load
from history import Tensors, copy_state
from jobs import show_stack_when_ended
from workloads import ADAMW, GPTWorkload
from workloads.gpu import BENCHMARKS

WARM_UP_STEPS, TIMED_STEPS, TINY_TIMED_STEPS = 3, 20, 2

# Trains on the batches, and returns their losses once the GPU is done.
Train = Callable[[list[Tensors]], list[float]]


def measure(train: Train, batches: list[Tensors]) -> dict[str, float]:
    first = train(batches[:WARM_UP_STEPS])[0]
    begin = time.perf_counter()
    losses = train(batches[WARM_UP_STEPS:])
    seconds = (time.perf_counter() - begin) / len(losses)
    return {"seconds": seconds, "first_loss": first, "last_loss": losses[-1]}


class Autopar:
    def __init__(self, workload: GPTWorkload, executable: str) -> None:
        self.compiled = load(executable)
        self.weights = workload.model().state_dict()

    def take_turn(self, batches: list[Tensors]) -> dict[str, float]:
        with autopar.Trainer(self.compiled, self.weights) as trainer:
            figures = measure(lambda own: [x["loss"] for x in trainer.steps(own)], batches)
        return figures | {"predicted_seconds": self.compiled.report()["predicted_step_seconds"]}


class PyTorch:
    """Has autocast, fused AdamW and pinned batches, and waits for the GPU after the last step."""

    def __init__(self, workload: GPTWorkload, device: str, is_compiled: bool) -> None:
        self.device, self.clip_norm, self.model = device, workload.clip_norm, workload.model()
        self.weights = copy_state(self.model)
        self.model.to(device)
        self.forward = torch.compile(self.model) if is_compiled else self.model

    def train(self, optimizer: torch.optim.Optimizer, batches: list[Tensors]) -> list[float]:
        losses = []
        for batch in batches:
            inputs = {name: x.to(self.device, non_blocking=True) for name, x in batch.items()}
            with torch.autocast(self.device, torch.bfloat16):
                loss = self.forward(**inputs)
            loss.backward()
            if self.clip_norm:
                torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.clip_norm)
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.detach())
        return torch.stack(losses).tolist()

    def take_turn(self, batches: list[Tensors]) -> dict[str, float]:
        if self.device == "cuda":
            batches = [{name: x.pin_memory() for name, x in each.items()} for each in batches]
        self.model.load_state_dict(self.weights)
        optimizer = torch.optim.AdamW(self.model.parameters(), fused=True, **ADAMW)
        figures = measure(lambda own: self.train(optimizer, own), batches)
        optimizer.state.clear()
        torch.cuda.empty_cache()
        return figures


def main(name: str, system: str, executable: str) -> None:
    show_stack_when_ended()
    workload, is_tiny = BENCHMARKS[name], name.endswith("-tiny")
    steps = WARM_UP_STEPS + (TINY_TIMED_STEPS if is_tiny else TIMED_STEPS)
    batches = [workload.batch(step) for step in range(steps)]
    if system == "autopar":
        device, contestant = "cuda", Autopar(workload, executable)
    else:
        device = "cuda" if torch.cuda.is_available() else "cpu"
        if device == "cpu" and not is_tiny:
            sys.exit(f"PyTorch {torch.__version__} finds no GPU")
        if system == "padded":
            workload = workload.replace(vocabulary=-(-workload.vocabulary // 128) * 128)
        contestant = PyTorch(workload, device, is_compiled=system != "eager")
        if system != "eager":
            # It compiles now, while the other systems start.
            contestant.take_turn(batches[: WARM_UP_STEPS + 1])
    print(json.dumps({"device": device, "vocabulary": workload.vocabulary}))
    for _ in sys.stdin:
        print(json.dumps(contestant.take_turn(batches)))


if __name__ == "__main__":
    main(*sys.argv[1:])
