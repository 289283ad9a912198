"""Measures each process's peak memory while a meta model gets its weights and saves them.

The processes run under mpirun, and shard the weights. A peak is the growth of the resident set,
mapped files included, over what the process held before `parallelize`.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import transformers

import autopar

MIB = 1 << 20
LOOPBACK = Path(__file__).parents[1] / "test/loopback.env"
SIZES = {"vocab_size": 32000, "hidden_size": 1024, "num_attention_heads": 16}
MODELS = {
    # It shows what the libraries and the transport take.
    "tiny": lambda: transformers.LlamaConfig(
        vocab_size=64, hidden_size=64, intermediate_size=64, num_hidden_layers=1
    ),
    "llama": lambda: transformers.LlamaConfig(
        **SIZES, intermediate_size=4096, num_hidden_layers=24
    ),
    "mixtral": lambda: transformers.MixtralConfig(
        **SIZES, intermediate_size=2048, num_hidden_layers=8
    ),
}


def read_status(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10


def build(name):
    with torch.device("meta"):
        return transformers.AutoModelForCausalLM.from_config(MODELS[name]())


def run_rank(name, folder):
    """Starts from the folder if it holds the model, and otherwise initialises and saves it."""
    model, is_saved = build(name), (folder / "config.json").exists()
    optimizer, before, peaks = torch.optim.SGD(model.parameters()), read_status("VmRSS"), {}

    def measure(phase, work):
        # This resets the peak.
        Path("/proc/self/clear_refs").write_text("5")
        work()
        peaks[phase] = read_status("VmHWM") - before

    with autopar.parallelize(model, optimizer, weights=folder if is_saved else None) as trainer:
        # It needs the weights, and gives nothing back.
        measure("loading" if is_saved else "initialising", lambda: trainer._engine)
        if not is_saved:
            measure("saving", lambda: trainer.save_pretrained(folder))
        (folder / f"peaks-{trainer.ranks[0]}.json").write_text(json.dumps(peaks))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--processes", type=int, default=4)
    parser.add_argument("--rank-of", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.rank_of:
        return run_rank(options.rank_of[0], Path(options.rank_of[1]))

    variables = os.environ | dict(line.split("=") for line in LOOPBACK.read_text().split())
    launcher = ["mpirun", "--oversubscribe", "-n", str(options.processes), sys.executable, __file__]
    for name in MODELS:
        sizes = [tensor.nbytes / MIB for tensor in build(name).parameters()]
        share = sum(sizes) / options.processes
        print(
            f"{name}: {sum(sizes):.0f} MiB, a share of {share:.0f},",
            f"a largest tensor of {max(sizes):.0f}",
        )
        with tempfile.TemporaryDirectory() as folder:
            for _ in range(2):
                subprocess.run([*launcher, "--rank-of", name, folder], env=variables, check=True)
                ranks = [json.loads(x.read_text()) for x in sorted(Path(folder).glob("peaks-*"))]
                for phase in ranks[0]:
                    print(
                        f"  {phase:13}" + "".join(f"{x[phase] / MIB:6.0f}" for x in ranks),
                        "MiB",
                        flush=True,
                    )


if __name__ == "__main__":
    main()
