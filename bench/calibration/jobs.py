"""The program, strategy and cluster with which autopar would repeat a published run."""

import hashlib
import json
from pathlib import Path
from typing import Any

from .published import Run

Json = dict[str, Any]


def describe_model(run: Run) -> Json:
    """A configuration of `transformers`. MPT has GPT-2's blocks."""
    config = {
        "num_hidden_layers": run.layers,
        "hidden_size": run.hidden,
        "num_attention_heads": run.heads,
        "max_position_embeddings": run.seq,
        "vocab_size": run.vocab,
        "tie_word_embeddings": bool(run.tied),
        "use_cache": False,
    }
    if run.mlp == "gelu":
        no_dropout = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
        return config | no_dropout | {"model_type": "gpt2", "n_inner": run.ffn}
    return config | {
        "model_type": {"swiglu": "llama", "relu2": "arcee"}[run.mlp],
        "intermediate_size": run.ffn,
        "num_key_value_heads": run.kv_heads,
    }


def import_program(run: Run, folder: Path) -> Path:
    """Imports the model, unless the folder has it already."""
    config, shape = describe_model(run), (run.global_batch, run.seq)
    path = folder / f"{hashlib.sha256(json.dumps([config, shape]).encode()).hexdigest()[:16]}.mlir"
    if path.exists():
        return path
    import torch
    import transformers

    import autopar

    transformers.logging.set_verbosity_error()
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.for_model(**config), dtype=torch.float32
        )
        ids = torch.zeros(shape, dtype=torch.long)
    autopar.from_torch(model.train(), {"input_ids": ids, "labels": ids}).save(path)
    return path


def describe_strategy(run: Run) -> Json:
    axes = {"pp": run.pp, "dp": run.dp, "tp": run.tp}
    strategy: Json = {
        "target": "cuda",
        "cuda_arch": "sm_80" if run.gpu == "a100" else "sm_90",
        "mesh": ",".join(f"{axis}={size}" for axis, size in axes.items() if size > 1),
        "micro_batches": run.global_batch // (run.dp * run.micro_batch),
        "sequence_parallel": run.tp > 1,
        "amp": {"level": "O2", "resident_weights": run.zero < 3},
        "optimizer": {"type": "adamw", "clip_norm": 1},
    }
    if run.zero > 0 and run.dp > 1:
        strategy["sharding"] = {"stage": run.zero}
    if run.recompute != "none":
        # torchtitan's selective policy repeats every other matmul, and the MLP comes nearest.
        blocks = "transformer.h.*" if run.mlp == "gelu" else "model.layers.*"
        strategy["recompute"] = {"modules": [blocks + ("" if run.recompute == "full" else ".mlp")]}
    if run.tp > 1 and run.variant != "async_tp":
        strategy["tp_overlap_chunks"] = 1
    if run.variant == "muon":
        others = {"params": ["*embed*", "*norm.weight"], "type": "adamw"}
        strategy["optimizer"] = {"type": "muon", "groups": [others]}
    return strategy


def describe_cluster(gpu: str, gpus: int) -> Json:
    hbm2e = {"model": "h100", "memory": 96, "memory_bandwidth": 2400}
    device = hbm2e if gpu == "h100-hbm2e" else {"model": gpu}
    return {"machines": -(-gpus // 8), "devices_per_machine": 8, "device": device}
