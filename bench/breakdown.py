"""Says where a step's time goes, from a trace of `autopar-run`."""

import argparse
import collections
import json
import subprocess
import tempfile
from pathlib import Path

from safetensors.torch import save_file, save_model

import autopar
from machine import TOOLS, probe
from workloads import TYPES, WORKLOADS


def trace(workload, dtype, strategy, steps):
    model, batch = workload.model(), workload.batch(0)
    with tempfile.TemporaryDirectory() as folder:
        common = workload.strategy(dtype) | {"cluster": probe(folder)}
        compiled = autopar.compile(autopar.from_torch(model, batch), common | strategy)
        chosen = compiled.report()["strategy"]
        print({key: chosen[key] for key in ("mesh", "sharding", "pipeline") if chosen.get(key)})
        compiled.save(f"{folder}/model")
        save_model(model, f"{folder}/weights")
        save_file(batch, f"{folder}/batches")
        files = ["model", "--weights=weights", "--batches=batches", "--trace=trace"]
        counts = [f"--steps={steps + 2}", "--trace-skip=2", f"--trace-steps={steps}"]
        command = [TOOLS / "autopar-run", *files, *counts]
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        return json.loads(Path(folder, "trace").read_text())["traceEvents"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--type", choices=TYPES, default="f32")
    parser.add_argument("--strategy", type=json.loads, default={"auto": {}}, help="as JSON")
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--longest", type=int, default=0, help="lists so many instructions too")
    options = parser.parse_args()
    events = trace(WORKLOADS[options.workload], options.type, options.strategy, options.steps)
    slices = [event for event in events if event["ph"] == "X" and event["cat"] != "entry"]
    scale = 1e-3 / options.steps / len({event["pid"] for event in slices})
    kinds, instructions = collections.Counter(), collections.Counter()
    for event in slices:
        sizes = {key: value for key, value in event["args"].items() if key != "location"}
        kinds[event["cat"]] += scale * event["dur"]
        instructions[f"{event['name']} {sizes}"[:120]] += scale * event["dur"]
    total = kinds.total()
    print(f"{total:8.1f} ms a step, on average over the ranks")
    for name, ms in kinds.most_common() + instructions.most_common(options.longest):
        print(f"{ms:8.1f} ms {ms / total:4.0%}  {name}")


if __name__ == "__main__":
    main()
