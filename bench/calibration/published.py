"""Others' measurements, and the rules that choose among them. No rule looks at a measurement."""

import csv
import hashlib
from collections import defaultdict
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, TypeVar

Row = TypeVar("Row")


@dataclass(frozen=True)
class Run:
    system: str
    model: str
    layers: int
    hidden: int
    heads: int
    kv_heads: int
    ffn: int
    mlp: str
    vocab: int
    tied: int
    seq: int
    gpu: str
    dp: int
    tp: int
    pp: int
    zero: int
    micro_batch: int
    global_batch: int
    recompute: str
    variant: str
    tokens_per_s_per_gpu: float
    source: str

    @property
    def gpus(self) -> int:
        return self.dp * self.tp * self.pp

    @property
    def seconds(self) -> float:
        return self.global_batch * self.seq / self.gpus / self.tokens_per_s_per_gpu

    def __str__(self) -> str:
        return (
            f"{self.system}, {self.model}, {self.global_batch} x {self.seq} on {self.gpu}, "
            f"dp={self.dp} tp={self.tp} pp={self.pp}, ZeRO-{self.zero}, "
            f"micro-batches of {self.micro_batch} {self.variant}"
        ).strip()


@dataclass(frozen=True)
class Collective:
    kind: str
    gpu: str
    gpus: int
    bytes: int
    bus_gb_per_s: float
    ring_only: int
    source: str

    @property
    def seconds(self) -> float:
        """Undoes the definition of bus bandwidth in nccl-tests."""
        sent = self.bytes * (self.gpus - 1) / self.gpus * (2 if self.kind == "all_reduce" else 1)
        return sent / self.bus_gb_per_s / 1e9


@dataclass(frozen=True)
class Attention:
    """Each call has 16,384 tokens of width 2,048, and no mask."""

    direction: str
    head_width: int
    seq: int
    tflops: float

    @property
    def heads(self) -> int:
        return 16384 // self.seq * (2048 // self.head_width)

    @property
    def seconds(self) -> float:
        matmuls = 5 if self.direction == "backward" else 2
        return 2 * matmuls * self.heads * self.seq**2 * self.head_width / self.tflops / 1e12


def _read_rows(name: str, kind: Any) -> list[dict[str, Any]]:
    types = {field.name: field.type for field in fields(kind)}
    with Path(__file__).with_name(name).open(newline="") as file:
        return [{key: types[key](row[key]) for key in row} for row in csv.DictReader(file)]


def read(name: str, kind: type[Row]) -> list[Row]:
    return [kind(**row) for row in _read_rows(name, kind)]


def _shuffle_key(run: Run) -> bytes:
    """The description decides the halves, so its form must stay."""
    return hashlib.sha256(str(run).encode()).digest()


def split(runs: list[Run]) -> tuple[list[Run], list[Run]]:
    """The half to fit on and the half to hold out. Each system's runs take turns."""
    dealt = sorted(runs, key=lambda run: (run.system, _shuffle_key(run)))
    return dealt[0::2], dealt[1::2]


def sample_sweep(runs: list[Run], plans: int | None) -> list[list[Run]]:
    """Up to `plans` runs of the sweep for each model and number of GPUs."""
    like = {run.model: run for run in runs if run.source == "playbook"}
    groups = defaultdict(list)
    for row in _read_rows("sweep.csv", Run):
        run = replace(like[row["model"]], **row)
        groups[run.model, run.gpus].append(run)
    return [sorted(groups[key], key=_shuffle_key)[:plans] for key in sorted(groups)]


def find_twins(runs: list[Run]) -> tuple[list[list[Run]], dict[Run, Run]]:
    """The sweep's groups of ZeRO-1 runs that were also run without ZeRO, and those other runs."""
    groups = sample_sweep(runs, None)
    plans = {str(run): run for group in groups for run in group}
    twins = {
        run: twin
        for run in plans.values()
        if run.zero == 1 and (twin := plans.get(str(replace(run, zero=0))))
    }
    return [kept for group in groups if len(kept := [x for x in group if x in twins]) > 2], twins
