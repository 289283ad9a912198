"""A compiler that turns a serial training program into a parallel one."""

from .checkpoints import Checkpoint
from .compiler import Compiled, compile, load_executable
from .errors import Error, StrategyWarning
from .program import Program, from_torch, load_program
from .topology import Stage, Topology
from .trainer import Trainer

__all__ = [
    "Checkpoint",
    "Compiled",
    "Error",
    "Program",
    "Stage",
    "StrategyWarning",
    "Topology",
    "Trainer",
    "compile",
    "from_torch",
    "load_executable",
    "load_program",
]
