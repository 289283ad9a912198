"""Measures the FLOP/s of large matmuls in each available library."""

import contextlib
import ctypes
import ctypes.util
import tempfile
from pathlib import Path

import torch

import autopar
from timing import timed

SIDE, REPEATS = 2048, 3
_TORCH_TYPES = {"f32": torch.float32, "bf16": torch.bfloat16}


def _compile_matmul(dtype):
    matrix, row = f"tensor<{SIDE}x{SIDE}x{dtype}>", f"tensor<1x{SIDE}x{dtype}>"
    program = f"""
ap.global frozen @a : {matrix}
ap.global frozen @b : {matrix}
ap.entry @evaluate {{
  %a = ap.read @a : {matrix}
  %b = ap.read @b : {matrix}
  %y = ap.dot "mk,kn->mn" %a, %b : ({matrix}, {matrix}) -> {matrix}
  %row = ap.slice %y dim 0 start 0 : {matrix} -> {row}
  ap.output "y", %row : {row}
}}"""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "matmul.mlir")
        path.write_text(program)
        return autopar.compile(autopar.load_program(path))


def _bind_sgemm(a, b, c):
    sgemm = ctypes.CDLL(ctypes.util.find_library("dnnl")).dnnl_sgemm
    size, scalar = ctypes.c_int64, ctypes.c_float
    matrix = [ctypes.c_void_p, size]
    sgemm.argtypes = [*[ctypes.c_char] * 2, *[size] * 3, scalar, *matrix * 2, scalar, *matrix]
    views = [(each.data_ptr(), SIDE) for each in (a, b, c)]
    return lambda: sgemm(b"N", b"N", *[SIDE] * 3, 1, *views[0], *views[1], 0, *views[2])


@contextlib.contextmanager
def start(cores, dtype):
    """Gives, for each library, a function that measures its best FLOP/s on all the cores."""
    torch.set_num_threads(cores)
    a, b, c = torch.randn(3, SIDE, SIDE, dtype=_TORCH_TYPES[dtype]).unbind()

    def meter(multiply):
        return lambda: 2 * SIDE**3 / min(timed(multiply)[1] for _ in range(REPEATS))

    with autopar.Trainer(_compile_matmul(dtype), {"a": a, "b": b}) as trainer:
        meters = {"PyTorch": meter(lambda: torch.mm(a, b, out=c))}
        # In bf16, PyTorch's matmul is oneDNN's.
        if dtype == "f32":
            meters["oneDNN"] = meter(_bind_sgemm(a, b, c))
        yield meters | {"autopar": meter(lambda: trainer.evaluate({}))}
