"""Compiles the GPU kit's checks and benchmarks: `compile_cases.py KIT ARCHITECTURE...`."""

import gzip
import json
import sys
import warnings
from pathlib import Path
from typing import Any

import torch

import autopar
from cases import STEPS, Case
from contents import MANIFEST
from history import copy_state, train_autopar
from workloads.gpu import BENCHMARKS


class Writer:
    """Writes each executable once, however many checks run it."""

    def __init__(self, folder: Path, architectures: list[int]) -> None:
        self.folder, self.architectures = folder, architectures
        self.programs: dict[object, autopar.Program] = {}
        self.written: dict[tuple[object, str], dict[str, Any]] = {}

    def program(self, case: Case) -> autopar.Program:
        if case.subject not in self.programs:
            with torch.device("meta"):
                model, batch = case.make()
            self.programs[case.subject] = autopar.from_torch(model, batch(0))
        return self.programs[case.subject]

    def compile(self, name: str, case: Case) -> dict[str, Any]:
        strategy = {"optimizer": case.optimizer, **case.options}
        key = case.subject, json.dumps(strategy)
        if key not in self.written:
            files = {}
            for number in (x for x in self.architectures if x >= case.architecture):
                gpu = {"target": "cuda", "cuda_arch": f"sm_{number}", "cluster": "h100"}
                files[number] = f"{name}.sm_{number}.apx.gz"
                compiled = autopar.compile(self.program(case), strategy | gpu)
                (self.folder / files[number]).write_bytes(gzip.compress(bytes(compiled), 6))
            self.written[key] = {"executables": files}
        return self.written[key]

    def store_expected(self, name: str, case: Case) -> None:
        """The kit's runtime has no CPU libraries, so these steps run here."""
        model, make_batch = case.make()
        batches = [make_batch(step) for step in range(case.steps)]
        compiled = autopar.compile(self.program(case), {"optimizer": case.optimizer})
        expected = train_autopar(compiled, copy_state(model), batches)
        torch.save([batches, *expected], self.folder / f"{name}.pt")


def write(writer: Writer) -> dict[str, Any]:
    checks, benchmarks = {}, {}
    for step, cases in STEPS.items():
        for name, case in cases.items():
            needs = {"step": step, "gpus": case.gpus, "environment": case.environment}
            checks[name] = writer.compile(name, case) | needs
            if case.is_random:
                writer.store_expected(name, case)
    for name, workload in BENCHMARKS.items():
        options = workload.strategy("bf16")
        case = Case(workload, options, options["optimizer"])
        sizes = {"tokens": workload.batch_size * workload.length, "flops": workload.flops()}
        benchmarks[name] = writer.compile(name, case) | sizes | {"vocabulary": workload.vocabulary}
    return {"checks": checks, "benchmarks": benchmarks}


def main(kit: Path, architectures: list[int]) -> None:
    # An option without effect would leave a check with nothing to check.
    warnings.simplefilter("error", autopar.StrategyWarning)
    contents = write(Writer(kit / "examples", architectures))
    (kit / MANIFEST).write_text(json.dumps(contents, indent=1))


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]), [int(name.removeprefix("sm_")) for name in sys.argv[2:]])
    except autopar.Error as error:
        sys.exit(f"gpu-kit: {error}")
