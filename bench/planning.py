"""Times the import of large models from the meta device, and `autopar plan` for them on H100s."""

import argparse
import json
import os
import resource
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers

import autopar

TOOL = Path(__file__).parents[1] / "build/bin/autopar"
STRATEGY = {
    "optimizer": {"type": "adamw", "clip_norm": 1},
    "amp": {"level": "O2"},
    "target": "cuda",
    "cuda_arch": "sm_90",
}


class Job(NamedTuple):
    kind: str
    config: dict[str, Any]
    batch_shape: tuple[int, int]
    nodes: int


def llama(layers: int) -> Job:
    config = {
        "vocab_size": 128256,
        "hidden_size": 8192,
        "intermediate_size": 28672,
        "num_hidden_layers": layers,
        "num_attention_heads": 64,
        "num_key_value_heads": 8,
        "max_position_embeddings": 8192,
    }
    return Job("llama", config, (512, 8192), 64)


QWEN3_30B = {
    "vocab_size": 151936,
    "hidden_size": 2048,
    "num_hidden_layers": 48,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 768,
}
JOBS = {
    "llama-12-layers": llama(12),
    "llama-70b": llama(80),
    "llama-96-layers": llama(96),
    "qwen3-30b": Job("qwen3_moe", QWEN3_30B, (512, 4096), 8),
    "qwen3-30b-balanced": Job(
        "qwen3_moe", QWEN3_30B | {"output_router_logits": True}, (512, 4096), 8
    ),
    # The configuration's defaults are the published model.
    "deepseek-v3": Job("deepseek_v3", {}, (15360, 4096), 256),
}


def import_model(job: Job, path: Path) -> str:
    start = time.perf_counter()
    config = transformers.AutoConfig.for_model(job.kind, **job.config, use_cache=False)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32).train()
        ids = torch.zeros(job.batch_shape, dtype=torch.long)
    autopar.from_torch(model, {"input_ids": ids, "labels": ids}).save(path)
    return describe(start, resource.getrusage(resource.RUSAGE_SELF))


def plan(job: Job, program: Path) -> str:
    strategy = program.with_name("strategy.json")
    strategy.write_text(json.dumps(STRATEGY))
    command = [TOOL, "plan", program, "--strategy", strategy, "--cluster", "h100"]
    command += ["--devices", str(8 * job.nodes)]
    start = time.perf_counter()
    with subprocess.Popen([*command, "-o", program.with_suffix(".plan")]) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise SystemExit(f"planning {program.name} failed")
    return describe(start, usage)


def describe(start: float, usage: resource.struct_rusage) -> str:
    return f"{time.perf_counter() - start:.1f} s, {usage.ru_maxrss / 1024:.0f} MiB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--keep", type=Path, help="a folder that keeps the imported programs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.keep or Path(temporary)
        folder.mkdir(exist_ok=True)
        for name in options.jobs:
            program = folder / f"{name}.mlir"
            if not program.exists():
                # In a process of its own, so that the peak memory is this model's.
                with ProcessPoolExecutor(1) as pool:
                    cost = pool.submit(import_model, JOBS[name], program).result()
                print(f"{name}: imported in {cost}", flush=True)
            print(f"{name}: planned in {plan(JOBS[name], program)}", flush=True)


if __name__ == "__main__":
    main()
