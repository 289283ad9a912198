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

FULL_SIZE = {"gpt2-124m": GPT2, "llama-1b": LLAMA, "gpt2-masked": MaskedGPTWorkload(**vars(GPT2))}
_TINY = {"layers": 1, "width": 32, "heads": 2, "vocabulary": 203, "batch_size": 2, "length": 32}
BENCHMARKS: dict[str, GPTWorkload] = FULL_SIZE | {
    "gpt2-124m-tiny": GPT2.replace(**_TINY),
    "llama-1b-tiny": LLAMA.replace(**_TINY, mlp_width=64, key_value_heads=1),
    "gpt2-masked-tiny": MaskedGPTWorkload(**_TINY),
}
