"""Shows what ZeRO and recomputation save on 4 ranks, and checks the reported peak against a run.

Each strategy trains for one step in autopar-run, whose anonymous memory is sampled meanwhile.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from safetensors.torch import save_file

import autopar
from peers.processes import peak_bytes
from workloads import ADAMW, GPTS, GPTWorkload

RANKS = 4
MIB = 1 << 20
TOLERANCE = 0.05
STATE_FIELDS = ("parameter_bytes", "gradient_bytes", "optimizer_bytes")
# Bytes a parameter at stages 0 to 3. The mixed ones assume resident 16-bit weights and gradients.
F32_FORMULAS = (16, 8 + 8 / RANKS, 4 + 12 / RANKS, 16 / RANKS)
MIXED_FORMULAS = (16, 4 + 12 / RANKS, 2 + 14 / RANKS, 16 / RANKS)
# This is large enough to start the matmul library, and too small to need memory.
IDLE = GPTWorkload(layers=1, width=16, heads=1, vocabulary=16, batch_size=2 * RANKS, length=8)


class Case(NamedTuple):
    stage: int = 0
    mixed: bool = False
    recompute: bool = False

    def __str__(self):
        name = f"{'bf16 O2' if self.mixed else 'f32'}, stage {self.stage}"
        return f"{name}, recompute" if self.recompute else name

    def strategy(self):
        strategy = {
            "mesh": f"dp={RANKS}",
            # With one micro-batch, stage 2 would run as stage 1 does.
            "micro_batches": 2,
            "optimizer": {"type": "adamw", **ADAMW},
        }
        if self.stage:
            strategy["sharding"] = {"stage": self.stage}
        if self.mixed:
            strategy["amp"] = {"dtype": "bf16", "level": "O2"}
        if self.recompute:
            strategy["recompute"] = {"modules": ["blocks.*"]}
        return strategy


STAGES = [Case(stage, mixed) for mixed in (False, True) for stage in range(4)]
RECOMPUTED = [Case(stage, recompute=True) for stage in (0, 3)]


def most_anonymous_bytes(command, threads=RANKS):
    """Runs a command and returns its peak memory, without mapped files such as its weights."""
    # The report counts the workspace of one thread a rank.
    environment = {**os.environ, "AUTOPAR_THREADS": str(threads)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as child:
        most = peak_bytes([child], lambda: child.poll() is not None)
    if child.returncode:
        sys.exit(f"{command[0]} failed with status {child.returncode}")
    return most


class Bench:
    """One workload, imported, with its weights and a batch in a folder."""

    def __init__(self, workload, folder, runner):
        self.folder, self.runner = folder, runner
        model, batch = workload.model(), workload.batch(0)
        self.parameters = sum(parameter.numel() for parameter in model.parameters())
        self.program = autopar.from_torch(model, batch)
        self.compiled = {}
        folder.mkdir()
        save_file(model.state_dict(), folder / "weights")
        save_file(batch, folder / "batches")

    def compile(self, case):
        if case not in self.compiled:
            self.compiled[case] = autopar.compile(self.program, case.strategy())
        return self.compiled[case]

    def reported(self, case, field):
        """The mean over the ranks, whose shards may differ."""
        programs = self.compile(case).report()["programs"]
        return sum(program[field] * len(program["ranks"]) for program in programs) / RANKS

    def measured(self, case, steps=1):
        executable = self.folder / "model.apx"
        self.compile(case).save(executable)
        files = [f"--{name}={self.folder / name}" for name in ("weights", "batches")]
        return most_anonymous_bytes([self.runner, executable, *files, f"--steps={steps}"])


def print_row(name, *cells):
    print(f"{name!s:26}" + "".join(f"{cell:>12}" for cell in cells), flush=True)


def print_heading(*cells):
    print()
    print_row(*cells)


def difference(value, reference):
    excess = value / reference - 1
    return f"{excess:+.1%}" + ("*" if abs(excess) > TOLERANCE else " ")


def show_state(bench):
    print_heading("Bytes a parameter", "weights", "gradients", "optimizer", "sum", "formula", "off")
    for case in STAGES:
        parts = [bench.reported(case, field) / bench.parameters for field in STATE_FIELDS]
        formula = (MIXED_FORMULAS if case.mixed else F32_FORMULAS)[case.stage]
        cells = (f"{value:.2f}" for value in (*parts, sum(parts), formula))
        print_row(case, *cells, difference(sum(parts), formula))


def show_rank(bench):
    print_heading("MiB a rank", "state", "activations", "rest", "peak", "GFLOP")
    for case in STAGES + RECOMPUTED:
        state = sum(bench.reported(case, field) for field in STATE_FIELDS)
        saved, peak = bench.reported(case, "activation_bytes"), bench.reported(case, "peak_bytes")
        cells = (f"{value / MIB:,.0f}" for value in (state, saved, peak - state - saved, peak))
        print_row(case, *cells, f"{bench.reported(case, 'flops') / 1e9:,.1f}")


def show_recompute(bench):
    fields = ("activation_bytes", "peak_bytes", "flops")
    print_heading("Change by recomputing", "activations", "peak", "FLOPs")
    for case in RECOMPUTED:
        plain = case._replace(recompute=False)
        ratios = (bench.reported(case, field) / bench.reported(plain, field) for field in fields)
        print_row(plain, *(f"{ratio - 1:+.1%}" for ratio in ratios))


def show_peaks(bench, idle):
    print_heading("MiB of all ranks", "reported", "measured", "off")
    for case in STAGES + RECOMPUTED:
        peak, taken = RANKS * bench.reported(case, "peak_bytes"), bench.measured(case) - idle
        print_row(case, f"{peak / MIB:,.0f}", f"{taken / MIB:,.0f}", difference(peak, taken))
    print(f"Measured is beyond the idle size, {idle / MIB:.1f} MiB.")


def main():
    built = Path(__file__).resolve().parents[1] / "build" / "bin" / "autopar-run"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", nargs="?", choices=GPTS, default="gpt2-124m")
    parser.add_argument("--rows", type=int, default=2 * RANKS, help="the global batch size")
    parser.add_argument("--runner", type=Path, default=built, help="the path of autopar-run")
    parser.add_argument("--report-only", action="store_true", help="compile, but run nothing")
    options = parser.parse_args()
    if options.rows < 2 * RANKS:
        parser.error(f"--rows must be at least {2 * RANKS}, one for each rank and micro-batch")
    if not options.report_only and not options.runner.is_file():
        parser.error(f"there is no {options.runner}: build it, or give --runner")
    workload = GPTS[options.workload].replace(batch_size=options.rows)
    runner = options.runner.resolve()

    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(workload, Path(folder, "model"), runner)
        print(
            f"{options.workload}, {bench.parameters:,} parameters, AdamW, dp={RANKS}, "
            f"{workload.batch_size} x {workload.length} tokens in 2 micro-batches"
        )
        print(f"* marks a difference of more than {TOLERANCE:.0%}.")
        show_state(bench)
        show_rank(bench)
        show_recompute(bench)
        if not options.report_only:
            # It takes many steps, so that it does not end between two samples.
            show_peaks(bench, Bench(IDLE, Path(folder, "idle"), runner).measured(Case(), steps=200))


if __name__ == "__main__":
    main()
