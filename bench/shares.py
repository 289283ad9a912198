"""Times a step on two MPI ranks of unequal speed, with equal shares and with the planner's.

Each rank has a core. Busy processes share the second one, and so slow its rank. `autopar probe`
measures both cores under that load, and its figures are the planner's cluster file.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

import autopar
from mpi_job import start_mpi, start_trainer, time_step
from timing import alternate, summary
from workloads import ADAMW, GPTS


def pinned(core: int, *command: str) -> list[str]:
    return ["taskset", "--cpu-list", str(core), *command]


@contextlib.contextmanager
def busy(core: int) -> Iterator[None]:
    with subprocess.Popen(pinned(core, "sh", "-c", "while :; do :; done")) as process:
        try:
            yield
        finally:
            process.kill()


def probe(cores: list[int], folder: Path) -> Path:
    path, devices = folder / "cluster.json", []
    tool = str(Path(sys.executable).with_name("autopar"))
    for core in cores:
        subprocess.run(pinned(core, tool, "probe", "-o", str(path)), check=True)
        devices.append(json.loads(path.read_text())["device"])
    path.write_text(json.dumps({"machines": [{"devices": devices}]}))
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", nargs="?", choices=GPTS, default="gpt-mini")
    parser.add_argument("--steps", type=int, default=20, help="timed steps on each side")
    parser.add_argument("--busy", type=int, default=2, help="processes beside the second rank")
    options = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))[:2]
    if options.steps < 2 or len(cores) < 2:
        parser.error("it needs two cores, and --steps must be at least 2")
    os.sched_setaffinity(0, cores[:1])
    torch.set_num_threads(1)
    name, workload = options.workload, GPTS[options.workload]
    model = workload.model()
    program = autopar.from_torch(model, workload.batch(0))

    with contextlib.ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for _ in range(options.busy):
            stack.enter_context(busy(cores[1]))
        common = {"optimizer": {"type": "adamw", **ADAMW}, "cluster": str(probe(cores, root))}
        strategies: dict[str, dict[str, Any]] = {
            "dp, equal": {"mesh": "dp=2", "shares": {"dp": [1, 1]}, "auto": {}},
            "dp, shared": {"mesh": "dp=2", "auto": {}},
            "pp, equal": {"mesh": "pp=2", "shares": {"pp": [1, 1]}, "auto": {}},
            "pp, shared": {"mesh": "pp=2", "auto": {}},
        }
        sides = {}
        for number, (side, keys) in enumerate({**strategies, "fast alone": {}}.items()):
            (folder := root / str(number)).mkdir()
            compiled = autopar.compile(program, common | keys)
            compiled.save(folder / "model.apx")
            safetensors.torch.save_file(model.state_dict(), folder / "weights.safetensors")
            print(f"{side:12}{compiled.report()['strategy'].get('shares', {})}", flush=True)
            if keys:
                sides[side] = stack.enter_context(start_mpi(name, folder, cores))
            else:
                alone = stack.enter_context(start_trainer(folder, "threads"))
                sides[side] = lambda number, alone=alone: time_step(alone, name, number)
        seconds = alternate(sides, options.steps)

    for side, times in seconds.items():
        ratios = [equal / own for equal, own in zip(seconds["dp, equal"], times, strict=True)]
        print(
            f"{side:12}{summary([1000 * elapsed for elapsed in times], ',.0f')} ms a step; ", end=""
        )
        print(f"speed over equal dp: {summary(ratios, '.2f')}")


if __name__ == "__main__":
    main()
