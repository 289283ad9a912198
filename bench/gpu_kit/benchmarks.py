"""What the GPU kit times. Each benchmark has a tiny twin, which shows quickly that it runs."""

from workloads import GPTS, GPTWorkload
from workloads.plain import MaskedGPTWorkload, PlainLlamaWorkload

GPT2 = GPTS["gpt2-124m"].replace(batch_size=8, length=1024)
LLAMA = PlainLlamaWorkload(
    layers=16,
    width=2048,
    mlp_width=8192,
    heads=32,
    key_value_heads=8,
    vocabulary=128256,
    batch_size=4,
    length=2048,
)

_FULL = {"gpt2-124m": GPT2, "llama-1b": LLAMA, "gpt2-masked": MaskedGPTWorkload(**vars(GPT2))}
_TINY = {"layers": 1, "width": 32, "heads": 2, "vocabulary": 203, "batch_size": 2, "length": 32}
BENCHMARKS: dict[str, GPTWorkload] = _FULL | {
    "gpt2-124m-tiny": GPT2.replace(**_TINY),
    "llama-1b-tiny": LLAMA.replace(**_TINY, mlp_width=64, key_value_heads=1),
    "gpt2-masked-tiny": MaskedGPTWorkload(**_TINY),
}

# The cluster file for which step times are predicted: an H100 SXM, by its data sheet.
H100 = {
    "machines": 1,
    "devices_per_machine": 8,
    "device": {
        "type": "GPU",
        "memory": 80,
        "sp_gflops": 67000,
        "hp_gflops": 989000,
        "memory_bandwidth": 3350,
    },
    "intra_link": {"bandwidth": 450},
}
