"""The kit's executables, and the files that autopar-run reads."""

import ctypes
import gzip
import json
import struct
import subprocess
import tempfile
from pathlib import Path

import torch

import autopar
from contents import KIT

_TYPES = {torch.float32: "F32", torch.int64: "I64", torch.bool: "BOOL"}


def load(executable: str) -> autopar.Compiled:
    """The kit keeps its executables compressed."""
    with tempfile.NamedTemporaryFile(suffix=".apx") as file:
        Path(file.name).write_bytes(gzip.decompress(Path(executable).read_bytes()))
        return autopar.load_executable(file.name)


def write_safetensors(path: Path, tensors: dict[str, torch.Tensor]) -> None:
    """The other machine may lack the package, and NumPy too."""
    header, offset = {}, 0
    for name, tensor in tensors.items():
        span = [offset, offset := offset + tensor.nbytes]
        header[name] = {"dtype": _TYPES[tensor.dtype], "shape": tensor.shape, "data_offsets": span}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for tensor in map(torch.Tensor.contiguous, tensors.values()):
            file.write((ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr()))


def run_tool(
    compiled: autopar.Compiled,
    weights: dict[str, torch.Tensor],
    batches: list[dict[str, torch.Tensor]],
    folder: Path,
    *options: str,
) -> list[dict[str, float]]:
    """Has autopar-run train on the batches in `folder`, and returns each step's outputs."""
    compiled.save(folder / "executable")
    write_safetensors(folder / "weights", weights)
    stacked = {name: torch.stack([batch[name] for batch in batches]) for name in batches[0]}
    write_safetensors(folder / "batches", stacked)
    command = [KIT / "bin/autopar-run", "executable", "--format=json"]
    command += ["--weights=weights", "--batches=batches", *options]
    lines = map(json.loads, subprocess.check_output(command, cwd=folder).splitlines())
    return [line["outputs"] for line in lines if "outputs" in line]
