"""Describes the machine that the benchmarks run on."""

import os
import platform
import re
import subprocess
from pathlib import Path

TOOLS = Path(__file__).resolve().parents[1] / "build/bin"
CORES = len(os.sched_getaffinity(0))
_BF16_FLAGS = {"AVX512-BF16": "avx512_bf16", "AMX": "amx_bf16"}


def probe(folder):
    """Has `autopar probe` write this machine's cluster file in the folder, and returns its path."""
    cluster = Path(folder, "cluster.json")
    subprocess.run([TOOLS / "autopar", "probe", "-o", cluster], check=True)
    return cluster


def _read_cpuinfo(field):
    found = re.search(rf"^{field}\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[1] if found else ""


def bf16_instructions():
    flags = _read_cpuinfo("flags").split()
    return [name for name, flag in _BF16_FLAGS.items() if flag in flags]


def describe():
    name = _read_cpuinfo("model name") or platform.machine()
    # A virtual machine often gives a name that does not tell the generations apart.
    if family := _read_cpuinfo("cpu family"):
        name += f" (family {family}, model {_read_cpuinfo('model')})"
    instructions = " and ".join(bf16_instructions()) or "neither " + " nor ".join(_BF16_FLAGS)
    return f"{CORES} cores of {name}, with {instructions}"
