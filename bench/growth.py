"""Measures how CPU time and peak memory grow when a job becomes ten times as large.

Each measurement runs in a process of its own, after a warm-up at a tiny size.
"""

import argparse
import multiprocessing
import re
import time
from pathlib import Path

import torch
import transformers

import autopar

ADAMW = {"type": "adamw"}


def import_layers(layers):
    config = transformers.LlamaConfig(
        vocab_size=61,
        hidden_size=32,
        intermediate_size=44,
        num_attention_heads=4,
        num_key_value_heads=2,
        num_hidden_layers=layers,
    )
    model, tokens = transformers.LlamaForCausalLM(config), torch.randint(61, (2, 8))
    return lambda: autopar.from_torch(model, {"input_ids": tokens, "labels": tokens})


class Lookup(torch.nn.Module):
    def __init__(self, mebibytes):
        super().__init__()
        self.head = torch.nn.Linear(256, 1)
        self.register_buffer("table", torch.randn(1024 * mebibytes, 256), persistent=False)

    def forward(self, ids):
        return self.head(self.table[ids]).square().mean()


def import_constant(mebibytes):
    model = Lookup(mebibytes)
    return lambda: autopar.from_torch(model, {"ids": torch.arange(4)})


def compile_layers(layers):
    program = import_layers(layers)()
    return lambda: autopar.compile(program, {"optimizer": ADAMW})


def compile_constant(mebibytes):
    program = import_constant(mebibytes)()
    return lambda: autopar.compile(program, {"optimizer": ADAMW})


def import_mlp():
    model = torch.nn.Sequential(*[torch.nn.Linear(256, 256) for _ in range(4)])
    batch = {"x": torch.zeros(256, 256)}
    return model, autopar.from_torch(model, batch, loss=lambda m, b: m(b["x"]).square().mean())


def start_ranks(ranks):
    model, program = import_mlp()
    strategy = {"mesh": f"dp={ranks}", "optimizer": ADAMW, "sharding": {"stage": 3}}
    executable = autopar.compile(program, strategy)
    return lambda: autopar.Trainer(executable, model.state_dict()).close()


def plan_devices(devices):
    _, program = import_mlp()
    return lambda: autopar.plan(program, {"optimizer": ADAMW, "auto": {"devices": devices}})


#: By name: a function that prepares the job of a size and returns it, the usual size, and its unit.
CASES = {
    "import-layers": (import_layers, 8, "layers"),
    "import-constant": (import_constant, 10, "MiB"),
    "compile-layers": (compile_layers, 8, "layers"),
    "compile-constant": (compile_constant, 10, "MiB"),
    "start-ranks": (start_ranks, 26, "ranks"),
    "plan-devices": (plan_devices, 104_857, "devices"),
}


def resident_mebibytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(prepare, size):
    """Returns the job's CPU seconds, and how many MiB it adds to the resident set at its peak."""
    prepare(2)()
    job = prepare(size)
    # Linux then forgets the peak so far.
    Path("/proc/self/clear_refs").write_text("5")
    before, start = resident_mebibytes("VmRSS"), time.process_time()
    job()
    return time.process_time() - start, resident_mebibytes("VmHWM") - before


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    for name in parser.parse_args().cases:
        prepare, usual, unit = CASES[name]
        for size in (usual, 10 * usual):
            with multiprocessing.get_context("fork").Pool(1) as pool:
                seconds, mebibytes = pool.apply(measure, (prepare, size))
            print(f"{name}, {size} {unit}: {seconds:.2f} s, {mebibytes:.0f} MiB", flush=True)


if __name__ == "__main__":
    main()
