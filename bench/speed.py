"""Times training steps in autopar and in PyTorch and JAX, on all of this machine's cores.

One peer at a time takes turns with autopar, because the machine's speed drifts by more than some
of them differ. Both start from the same weights, and their losses must agree.
"""

import argparse
import contextlib
import functools
import importlib.util
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from safetensors.torch import save_file

import autopar
import matmuls
from memory import most_anonymous_bytes
from peers import processes
from peers.processes import Peer
from timing import LOSS_TOLERANCE, alternate, timed
from workloads import ADAMW, RESNET_18, WORKLOADS

TOOLS = Path(__file__).resolve().parents[1] / "build/bin"
CORES = len(os.sched_getaffinity(0))
SPLITS = ("whole", "data", "sharded", "tensor")
PEERS = {
    str(peer): peer
    for peer in (
        *(Peer("torch", split, compiled) for split in SPLITS for compiled in (False, True)),
        *(Peer("jax", split) for split in SPLITS),
    )
}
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


def arrays(batch):
    return {name: tensor.numpy() for name, tensor in batch.items()}


def take_turn(step, workload, number):
    """Returns the turn's last loss and its median step."""
    count = 1 if workload is RESNET_18 else math.ceil(TURN_FLOPS / workload.flops())
    batches = [arrays(workload.batch(number * count + later)) for later in range(count)]
    time.sleep(PAUSE_SECONDS)
    losses, seconds = zip(*(timed(step, batch) for batch in batches), strict=True)
    return losses[-1], statistics.median(seconds)


def spread(values, form):
    low, middle, high = statistics.quantiles(values, n=4, method="inclusive")
    return f"{middle:{form}} ({low:{form}} to {high:{form}})"


class Contest:
    """One workload, with its weights in a folder."""

    def __init__(self, workload, folder, cluster, turns):
        self.workload, self.folder, self.cluster, self.turns = workload, folder, cluster, turns
        model = workload.model()
        self.program = autopar.from_torch(model, workload.batch(0))
        self.weights = folder / "weights.safetensors"
        save_file(model.state_dict(), self.weights)
        self.compile = functools.cache(self._compile)

    def _compile(self, name):
        common = {"optimizer": {"type": "adamw", **ADAMW}, "cluster": self.cluster}
        compiled, seconds = timed(autopar.compile, self.program, common | STRATEGIES[name])
        chosen = compiled.report()["strategy"]
        keys = ("mesh", "sharding", "sequence_parallel", "micro_batches", "pipeline", "recompute")
        summary = {key: chosen[key] for key in keys if chosen.get(key)}
        print(f"{name}: {summary}; compiled in {seconds:.1f} s", flush=True)
        return compiled

    def side(self, name, stack):
        trainer = stack.enter_context(autopar.Trainer(self.compile(name), self.weights))
        return functools.partial(take_turn, lambda b: trainer.step(b)["loss"], self.workload)

    def against(self, peer):
        """Returns the seconds of each side's turns, and the peer's peak memory in one more step."""
        model, tolerance = self.workload, LOSS_TOLERANCE
        if peer.framework == "jax":
            model = self.workload._asdict() | ADAMW | {"weights": self.weights}
        if self.workload is RESNET_18:
            # Rounding moves ReLUs and maxima. DDP normalises each rank's part of the batch alone.
            tolerance = 2e-2 if peer.split == "whole" else math.inf
        with contextlib.ExitStack() as stack:
            running = stack.enter_context(processes.start(peer, model, CORES))
            sides = {"peer": functools.partial(take_turn, running.step, self.workload)}
            for name in STRATEGIES.keys() & {"planned", peer.split}:
                sides[name] = self.side(name, stack)
            seconds = alternate(sides, self.turns, tolerance, quiet=True)
            return seconds, running.most_bytes(arrays(self.workload.batch(0)))

    def shares_of_matmul_rate(self):
        """Yields, for each turn, each library's FLOP/s and the planned step's share of that."""
        with contextlib.ExitStack() as stack:
            side, meters = self.side("planned", stack), stack.enter_context(matmuls.start(CORES))
            side(0)
            for number in range(self.turns):
                rates = {}
                for library, meter in meters.items():
                    time.sleep(PAUSE_SECONDS)
                    rates[library] = meter()
                own = self.workload.flops() / side(number + 1)[1]
                yield {library: (rate, own / rate) for library, rate in rates.items()}

    def job_bytes(self, name):
        self.compile(name).save(self.folder / "model")
        save_file(self.workload.batch(0), self.folder / "batches")
        files = [f"--weights={self.weights}", f"--batches={self.folder / 'batches'}"]
        command = [TOOLS / "autopar-run", self.folder / "model", *files, "--steps=3"]
        return most_anonymous_bytes(command, CORES)


def run(contest, peers):
    rows, results = [], {}
    for peer in peers:
        seconds, held = contest.against(peer)
        ratios = {
            name: [theirs / ours for theirs, ours in zip(seconds["peer"], own, strict=True)]
            for name, own in seconds.items()
        }
        alike = spread(ratios[peer.split], ".2f") if peer.split in ratios else ""
        rows.append(
            f"| {peer} | {1e3 * statistics.median(seconds['peer']):,.1f} "
            f"| {1e3 * statistics.median(seconds['planned']):,.1f} "
            f"| {spread(ratios['planned'], '.2f')} | {alike} | {held / 1e9:.2f} |"
        )
        results[str(peer)] = ratios["planned"]
        print(rows[-1], flush=True)
    print(
        "\n| Peer | Its ms | Planned, ms | Its time over planned | Over the same split | Its GB |"
    )
    print("|---" * 6 + "|", *rows, sep="\n")
    if contest.workload is not RESNET_18:
        turns = list(contest.shares_of_matmul_rate())
        for library in turns[0]:
            rates, shares = zip(*(turn[library] for turn in turns), strict=True)
            print(
                f"{library} multiplies at {spread([rate / 1e9 for rate in rates], '.0f')} GFLOP/s, "
                f"and the planned step reaches {spread(shares, '.0%')} of that"
            )
        print(f"ZeRO-3 under autopar-run takes {contest.job_bytes('sharded') / 1e9:.2f} GB")
    return results


def main():
    workloads = WORKLOADS | {"resnet-18": RESNET_18}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=workloads, default=list(workloads))
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--turns", type=int, default=7, help="timed turns of each side")
    parser.add_argument("--json", type=Path, help="writes the ratios there, for plot.py")
    options = parser.parse_args()
    peers = [PEERS[name] for name in options.peers]
    if options.turns < 2:
        parser.error("--turns must be at least 2")
    if any(peer.framework == "jax" for peer in peers) and not importlib.util.find_spec("jax"):
        parser.error(f"JAX is missing: {sys.executable} -m pip install jax, or name other --peers")

    results = {}
    with tempfile.TemporaryDirectory() as folder:
        cluster = Path(folder, "cluster.json")
        subprocess.run([TOOLS / "autopar", "probe", "-o", cluster], check=True)
        for name in options.workloads:
            print(f"\n{name}, on {CORES} cores", flush=True)
            own = peers
            if workloads[name] is RESNET_18:
                own = [p for p in peers if p.framework == "torch" and p.split in ("whole", "data")]
            results[name] = run(Contest(workloads[name], Path(folder), cluster, options.turns), own)
            if options.json:
                options.json.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
