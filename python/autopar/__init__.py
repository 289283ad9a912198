"""A compiler that turns a serial training program into a parallel one."""

import importlib
from types import ModuleType

from .checkpoints import Checkpoint
from .compiler import Compiled, compile, load_executable
from .errors import (
    CompileWarning,
    Error,
    OnnxWarning,
    OutputWarning,
    PaddleWarning,
    StrategyWarning,
    WeightsWarning,
)
from .fleet import load_fleet_strategy
from .loop import parallelize
from .mixture import experts
from .onnx_import import OnnxProgram, from_onnx
from .paddle_import import PaddleProgram, from_paddle
from .planning import Explanation, Verdict, explain, plan, verify
from .program import Program, from_torch, load_program
from .topology import Stage, Topology
from .trainer import Trainer

__all__ = [
    "Checkpoint",
    "CompileWarning",
    "Compiled",
    "Error",
    "Explanation",
    "OnnxProgram",
    "OnnxWarning",
    "OutputWarning",
    "PaddleProgram",
    "PaddleWarning",
    "Program",
    "Stage",
    "StrategyWarning",
    "Topology",
    "Trainer",
    "Verdict",
    "WeightsWarning",
    "compile",
    "experts",
    "explain",
    "from_onnx",
    "from_paddle",
    "from_torch",
    "load_executable",
    "load_fleet_strategy",
    "load_program",
    "parallelize",
    "plan",
    "verify",
]


def __getattr__(name: str) -> ModuleType:
    """`autopar.hf` imports transformers, and so is loaded at its first use."""
    if name != "hf":
        raise AttributeError(f"module 'autopar' has no attribute '{name}'")
    return importlib.import_module(".hf", __name__)
