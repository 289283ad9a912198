"""Measures the FLOP/s of large f32 matmuls in each available library."""

import contextlib
import ctypes
import ctypes.util
import tempfile
from pathlib import Path

import torch

import autopar
from timing import timed

SIDE, REPEATS = 2048, 3
_MATRIX = f"tensor<{SIDE}x{SIDE}xf32>"
_PROGRAM = f"""
ap.global frozen @a : {_MATRIX}
ap.global frozen @b : {_MATRIX}
ap.entry @evaluate {{
  %a = ap.read @a : {_MATRIX}
  %b = ap.read @b : {_MATRIX}
  %y = ap.dot "mk,kn->mn" %a, %b : ({_MATRIX}, {_MATRIX}) -> {_MATRIX}
  %row = ap.slice %y dim 0 start 0 : {_MATRIX} -> tensor<1x{SIDE}xf32>
  ap.output "y", %row : tensor<1x{SIDE}xf32>
}}"""


@contextlib.contextmanager
def start(cores):
    """Gives, for each library, a function that measures its best FLOP/s on all the cores."""
    torch.set_num_threads(cores)
    a, b, c = torch.randn(3, SIDE, SIDE).clone().unbind()
    sgemm = ctypes.CDLL(ctypes.util.find_library("dnnl")).dnnl_sgemm
    size, scalar = ctypes.c_int64, ctypes.c_float
    matrix = [ctypes.c_void_p, size]
    sgemm.argtypes = [*[ctypes.c_char] * 2, *[size] * 3, scalar, *matrix * 2, scalar, *matrix]
    views = [(each.data_ptr(), SIDE) for each in (a, b, c)]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "matmul.mlir")
        path.write_text(_PROGRAM)
        compiled = autopar.compile(autopar.load_program(path))

    def meter(multiply):
        return lambda: 2 * SIDE**3 / min(timed(multiply)[1] for _ in range(REPEATS))

    with autopar.Trainer(compiled, {"a": a, "b": b}) as trainer:
        yield {
            "PyTorch": meter(lambda: torch.mm(a, b, out=c)),
            "oneDNN": meter(
                lambda: sgemm(b"N", b"N", *[SIDE] * 3, 1, *views[0], *views[1], 0, *views[2])
            ),
            "autopar": meter(lambda: trainer.evaluate({})),
        }
