"""Counts the launches and the kernels' bytes in a bf16 step on one H100. It needs no GPU."""

import torch

import autopar
from tables import print_table
from workloads import GPTWorkload
from workloads.gpu import FULL_SIZE

H100 = {"target": "cuda", "cuda_arch": "sm_90", "cluster": "h100"}
HEADINGS = ["Workload", "Launches", "Kernels' GB", "Peak GiB", "Predicted ms", "Predicted MFU"]


def count(workload: GPTWorkload) -> list[str]:
    with torch.device("meta"):
        model, batch = workload.model(), workload.batch(0)
    program = autopar.from_torch(model, batch)
    report = autopar.explain(program, workload.strategy("bf16") | H100).report
    [rank] = report["programs"]
    return [
        str(rank["launches"]),
        f"{rank['kernel_bytes'] / 1e9:.2f}",
        f"{rank['peak_bytes'] / 2**30:.1f}",
        f"{1e3 * report['predicted_step_seconds']:.1f}",
        f"{report['mfu']:.0%}",
    ]


if __name__ == "__main__":
    print_table(HEADINGS, [[name, *count(workload)] for name, workload in FULL_SIZE.items()])
