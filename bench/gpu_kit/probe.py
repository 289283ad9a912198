"""Prints the machine's GPUs and the versions of its libraries, as JSON."""

import ctypes
import json
import os
import platform
import sys
from typing import Any

# CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and MINOR.
MAJOR, MINOR = 75, 76


def ask(library: str, function: str, *arguments: int, results: int = 0) -> int | str:
    """Returns the function's value, or what it stores in its first `results` parameters."""
    try:
        call = getattr(ctypes.CDLL(library), function)
    except (OSError, AttributeError):
        return "missing"
    stored = [ctypes.c_int() for _ in range(results)]
    value = call(*map(ctypes.byref, stored), *arguments)
    if results > 1:
        return ".".join(str(each.value) for each in stored)
    return stored[0].value if stored else value


def find_gpus() -> list[dict[str, Any]]:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        sys.exit(f"this machine has no NVIDIA driver: {error}")
    count, name, gpus = ctypes.c_int(), ctypes.create_string_buffer(256), []
    if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) or not count.value:
        sys.exit("NVIDIA's driver finds no GPU")
    for ordinal in range(count.value):
        driver.cuDeviceGetName(name, len(name), ordinal)
        major, minor = (
            ask("libcuda.so.1", "cuDeviceGetAttribute", attribute, ordinal, results=1)
            for attribute in (MAJOR, MINOR)
        )
        gpus.append({"name": name.value.decode(), "capability": 10 * major + minor})
    return gpus


def main() -> None:
    gpus = find_gpus()
    # As in the checks, the libraries that PyTorch loads come first.
    import torch

    versions = {
        "CUDA driver": ask("libcuda.so.1", "cuDriverGetVersion", results=1),
        "cuBLASLt": ask("libcublasLt.so.13", "cublasLtGetVersion"),
        "cuDNN": ask("libcudnn.so.9", "cudnnGetVersion"),
        "NVRTC": ask("libnvrtc.so.13", "nvrtcVersion", results=2),
        "NCCL": ask("libnccl.so.2", "ncclGetVersion", results=1),
        "PyTorch": str(torch.__version__),
        "Python": platform.python_version(),
    }
    print(json.dumps({"gpus": gpus, "versions": versions, "cores": len(os.sched_getaffinity(0))}))


if __name__ == "__main__":
    main()
