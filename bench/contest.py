"""Times one workload in one type: autopar alone, and in turns with a peer."""

import contextlib
import dataclasses
import functools
import math
import statistics
import time
from pathlib import Path
from typing import NamedTuple

from safetensors.torch import save_file, save_model

import autopar
import matmuls
from machine import CORES, TOOLS, bf16_instructions
from memory import most_anonymous_bytes
from peers import processes
from timing import WARM_UP_STEPS, alternate, timed
from workloads import Workload

STRATEGIES = {
    "planned": {"auto": {}},
    "data": {"mesh": f"dp={CORES}"},
    "sharded": {"mesh": f"dp={CORES}", "sharding": {"stage": 3}},
    "tensor": {"mesh": f"tp={CORES}"},
}
# A turn has as many steps as do this much work, so that caches are as warm as in a real run.
TURN_FLOPS = 4e10
# OpenMP's threads spin for up to 0.2 s after their work.
PAUSE_SECONDS = 0.22


class Solo(NamedTuple):
    """What the planner's choice did alone. The lists have an item for each turn."""

    predicted_seconds: float
    seconds: list[float]
    flops: int
    #: The FLOP/s of each library's matmul, in the type `matmul_type`.
    matmul_rates: dict[str, list[float]]
    matmul_type: str

    def prediction_error(self):
        return self.predicted_seconds / statistics.median(self.seconds) - 1

    def shares_of_matmul_rate(self, library):
        turns = zip(self.seconds, self.matmul_rates[library], strict=True)
        return [self.flops / seconds / rate for seconds, rate in turns]


class Duel(NamedTuple):
    """What a peer and autopar did in turns."""

    #: The step time in each turn, of "peer" and of each of autopar's strategies that ran.
    seconds: dict[str, list[float]]
    peer_bytes: int

    def ratios(self, strategy="planned"):
        turns = zip(self.seconds["peer"], self.seconds[strategy], strict=True)
        return [theirs / ours for theirs, ours in turns]


class Imported(NamedTuple):
    """A workload as a program, with its weights in a file. Both types share it."""

    workload: Workload
    program: autopar.Program
    weights: Path


def import_workload(workload, folder):
    model, weights = workload.model(), folder / "weights.safetensors"
    save_model(model, str(weights))
    return Imported(workload, autopar.from_torch(model, workload.batch(0)), weights)


class Contest:
    def __init__(self, imported, dtype, cluster, turns):
        self.workload, self.program, self.weights = imported
        self.dtype, self.cluster, self.turns = dtype, cluster, turns
        self._compile = functools.cache(self._compile)

    def alone(self):
        """Times the planner's choice, in turns with large matmuls."""
        # Without bf16 instructions, the best that a processor can do is to multiply in f32.
        matmul_type = self.dtype if bf16_instructions() else "f32"
        with contextlib.ExitStack() as stack:
            side = self._start_autopar("planned", stack)
            meters = stack.enter_context(matmuls.start(CORES, matmul_type))
            for number in range(WARM_UP_STEPS):
                side(number)
            seconds, rates = [], {library: [] for library in meters}
            for number in range(self.turns):
                for library, meter in meters.items():
                    time.sleep(PAUSE_SECONDS)
                    rates[library].append(meter())
                seconds.append(side(WARM_UP_STEPS + number)[1])
        predicted = self._compile("planned").report()["predicted_step_seconds"]
        return Solo(predicted, seconds, self.workload.flops(), rates, matmul_type)

    def against(self, peer, patience):
        """Returns a `Duel`, or None if a step of the peer took over `patience` seconds."""
        model = self._describe_model() if peer.framework == "jax" else self.workload
        with contextlib.suppress(processes.StepTimeout), contextlib.ExitStack() as stack:
            running = stack.enter_context(processes.start(peer, model, self.dtype, CORES, patience))
            sides = {"peer": functools.partial(self._take_turn, running.time_step)}
            for name in STRATEGIES.keys() & {"planned", peer.split}:
                sides[name] = self._start_autopar(name, stack)
            tolerance = self.workload.tolerance(self.dtype, peer.split)
            seconds = alternate(sides, self.turns, tolerance, quiet=True)
            return Duel(seconds, running.most_bytes(self._make_arrays(0)))
        return None

    def job_bytes(self, name):
        """Returns the peak memory of `autopar-run` with a strategy."""
        executable, batches = self.weights.with_name("model"), self.weights.with_name("batches")
        self._compile(name).save(executable)
        save_file(self.workload.batch(0), batches)
        files = [executable, f"--weights={self.weights}", f"--batches={batches}"]
        return most_anonymous_bytes([TOOLS / "autopar-run", *files, "--steps=3"], CORES)

    def _compile(self, name):
        strategy = self.workload.strategy(self.dtype) | {"cluster": self.cluster} | STRATEGIES[name]
        compiled, seconds = timed(autopar.compile, self.program, strategy)
        chosen = compiled.report()["strategy"]
        keys = ("mesh", "sharding", "sequence_parallel", "micro_batches", "pipeline", "recompute")
        summary = {key: chosen[key] for key in keys if chosen.get(key)}
        print(f"{name}: {summary}; compiled in {seconds:.1f} s", flush=True)
        return compiled

    def _describe_model(self):
        """Returns plain data, since unpickling a workload would load PyTorch into the peer."""
        return {
            "architecture": self.workload.architecture,
            "sizes": dataclasses.asdict(self.workload),
            "optimizer": self.workload.strategy(self.dtype)["optimizer"],
            "weights": self.weights,
        }

    def _start_autopar(self, name, stack):
        trainer = stack.enter_context(autopar.Trainer(self._compile(name), self.weights))

        def time_step(batch):
            outputs, seconds = timed(trainer.step, batch)
            return outputs["loss"], seconds

        return functools.partial(self._take_turn, time_step)

    def _make_arrays(self, step):
        return {name: tensor.numpy() for name, tensor in self.workload.batch(step).items()}

    def _take_turn(self, time_step, number):
        """Returns the turn's last loss and its median step."""
        count = math.ceil(TURN_FLOPS / self.workload.flops())
        batches = [self._make_arrays(number * count + later) for later in range(count)]
        time.sleep(PAUSE_SECONDS)
        losses, seconds = zip(*map(time_step, batches), strict=True)
        return losses[-1], statistics.median(seconds)
