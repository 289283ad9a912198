"""Fits the cost model for GPUs to published measurements, and checks it on others."""

import argparse
import statistics
import tempfile
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cache
from pathlib import Path

from calibration import published
from calibration.fitting import Prior, compare_pairs, fit, spearman
from calibration.oracle import Constants, Oracle, RefusedError
from calibration.published import Attention, Collective, Run
from tables import print_table

LINKS = {
    "intraLinkShare": Prior(0.8, 1),
    "interLinkShare": Prior(0.9, 1),
    "switchShare": Prior(0.7, 1),
}
ATTENTION = {"scoreFlops": Prior(200, 1), "queryKeys": Prior(100, 1)}
TRAINING = {
    # This is firm, or the small models that set the scale would slow the largest matmuls too.
    "throttling": Prior(1.5, 0.1),
    "tileDepth": Prior(100, 0.5),
    "memoryShare": Prior(0.85, 0.1),
    "interference": Prior(0.15, 0.5),
}
# Free factors would leave the scale of all times open. These systems run fused kernels on cards at
# full power, as autopar does, so their factors are held near 1.
LIKE_AUTOPAR = ("llm.c", "PyTorch compile")
# A smaller collective's published time is mostly that of its launch from Python.
LEAST_COLLECTIVE_BYTES = 1 << 27


class Calibration:
    """The constants and factors that follow from the links, the kernels and the given runs."""

    def __init__(self, oracle: Oracle, runs: list[Run]) -> None:
        self.oracle = oracle
        self.constants = {name: x.value for name, x in (LINKS | ATTENTION | TRAINING).items()}
        collectives = published.read("collectives.csv", Collective)
        self.links = [x for x in collectives if x.bytes >= LEAST_COLLECTIVE_BYTES]
        self.kernels = published.read("attention.csv", Attention)
        self.constants |= fit(LINKS, self.time_links, [x.seconds for x in self.links])
        self.constants |= fit(ATTENTION, self.time_kernels, [x.seconds for x in self.kernels])
        self._fit_runs(runs)

    def time_links(self, figures: Constants) -> list[float]:
        return [self.oracle.time_collective(x, self.constants | figures) for x in self.links]

    def time_kernels(self, figures: Constants) -> list[float]:
        return [self.oracle.time_attention(x, self.constants | figures) for x in self.kernels]

    def time_run(self, run: Run, figures: Constants | None = None) -> float:
        return self.oracle.time_step(run, self.constants | (figures or {}))

    def _fit_runs(self, runs: list[Run]) -> None:
        factors = {run.system: Prior(1, 0.05 if run.system in LIKE_AUTOPAR else 10) for run in runs}

        @cache
        def time_runs(*values: float) -> list[float]:
            return [self.time_run(run, dict(zip(TRAINING, values, strict=True))) for run in runs]

        def predict(figures: dict[str, float]) -> list[float]:
            times = time_runs(*(figures[name] for name in TRAINING))
            return [figures[run.system] * time for run, time in zip(runs, times, strict=True)]

        found = fit(TRAINING | factors, predict, [run.seconds for run in runs])
        self.constants |= {name: found[name] for name in TRAINING}
        self.factors = {name: found[name] for name in factors}

    def find_errors(self, runs: list[Run], has_factor: bool) -> list[float]:
        factors = self.factors if has_factor else {}
        return [factors.get(x.system, 1) * self.time_run(x) / x.seconds - 1 for x in runs]


def summarize(errors: Sequence[float]) -> list[str]:
    return [f"{statistics.median(map(abs, errors)):.1%}", f"{max(errors, key=abs):+.0%}"]


def print_constants(fitted: Calibration) -> None:
    print("const GpuConstants fittedGpuConstants = {")
    print(*(f"    .{name} = {value:g}," for name, value in fitted.constants.items()), sep="\n")
    is_built_in = fitted.constants == fitted.oracle.built_in_constants()
    print("};\n\nlib/Planner/GpuConstants.cpp has", "these." if is_built_in else "OTHER constants.")


def print_errors(fitted: Calibration, halves: dict[str, list[Run]]) -> None:
    rows = []
    for name, measured, times in [
        ("Collectives, fitted", fitted.links, fitted.time_links({})),
        ("Attention, fitted", fitted.kernels, fitted.time_kernels({})),
    ]:
        errors = [time / x.seconds - 1 for x, time in zip(measured, times, strict=True)]
        rows.append([name, str(len(errors)), "", "", *summarize(errors)])
    for name, runs in halves.items():
        cells = summarize(fitted.find_errors(runs, True))
        cells += summarize(fitted.find_errors(runs, False))
        rows.append([f"Runs, {name}", str(len(runs)), *cells])
    columns = ["Median error with factors", "Worst", "Median error without", "Worst"]
    print_table(["Measurements", "Count", *columns], rows)

    name, runs = list(halves.items())[-1]
    rows = []
    for system, factor in fitted.factors.items():
        own = [run for run in runs if run.system == system]
        cells = summarize(fitted.find_errors(own, True))
        rows.append([system, f"{factor:.2f}", str(len(own)), *cells])
    print_table(["System", "Factor", f"Runs {name}", "Median error", "Worst"], rows)


def print_runs(fitted: Calibration, halves: dict[str, list[Run]]) -> None:
    rows = []
    for name, runs in halves.items():
        for run, error in zip(runs, fitted.find_errors(runs, True), strict=True):
            times = [f"{x:.3f}" for x in (run.seconds, fitted.time_run(run))]
            rows.append([str(run), name, *times, f"{error:+.0%}"])
    print_table(["Run", "Half", "Measured, s", "Predicted, s", "Error with the factor"], rows)


def print_sweep(fitted: Calibration, runs: list[Run], plans: int) -> None:
    groups, (twinned, twins) = published.sample_sweep(runs, plans), published.find_twins(runs)
    times = {}
    for run in (run for group in groups for run in group):
        try:
            times[run] = fitted.time_run(run)
        except RefusedError as error:
            print(f"refused: {run}: {error}")
    groups = [kept for group in groups if len(kept := [x for x in group if x in times]) > 2]

    def count_micro_batches(run: Run) -> float:
        return run.global_batch // (run.dp * run.micro_batch)

    rows = [
        ("Predictions, 8 to 32 GPUs", [x for x in groups if x[0].gpus <= 32], times.__getitem__),
        ("Predictions, 64 to 512 GPUs", [x for x in groups if x[0].gpus > 32], times.__getitem__),
        ("Predictions, all", groups, times.__getitem__),
        ("Fewest micro-batches first, all", groups, count_micro_batches),
        ("The sweep against itself", twinned, lambda run: twins[run].seconds),
    ]
    order = ["Spearman, median", "Lowest", "Pairs in order", "Picks the best"]
    print_table(
        ["Order", "Plans", *order, "Pick's rate, mean", "Lowest", "A random pick's"],
        [[name, *describe_order(own, key)] for name, own, key in rows],
    )
    ratios = statistics.quantiles([run.seconds / time for run, time in times.items()], n=10)
    print(
        f"\nThe sweep's times over the predictions: {ratios[0]:.1f} at the first decile, "
        f"{ratios[4]:.1f} at the median, and {ratios[-1]:.0f} at the last decile."
    )


def describe_order(groups: list[list[Run]], key: Callable[[Run], float]) -> list[str]:
    """How well `key` orders each group's plans. Plans that tie for the lead count as their mean."""
    correlations, pairs, picked, by_chance = [], [], [], []
    for group in groups:
        measured, predicted = [run.seconds for run in group], [key(run) for run in group]
        correlations.append(spearman(measured, predicted))
        pairs += compare_pairs(measured, predicted)
        rates = [min(measured) / seconds for seconds in measured]
        lowest = [rate for rate, x in zip(rates, predicted, strict=True) if x == min(predicted)]
        picked.append(statistics.mean(lowest))
        by_chance.append(statistics.mean(rates))
    return [
        str(sum(map(len, groups))),
        f"{statistics.median(correlations):.2f}",
        f"{min(correlations):.2f}",
        f"{statistics.mean(pairs):.0%}",
        f"{picked.count(1)} of {len(groups)}",
        f"{statistics.mean(picked):.0%}",
        f"{min(picked):.0%}",
        f"{statistics.mean(by_chance):.0%}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, help="a folder that keeps the imported programs")
    parser.add_argument(
        "--executables", type=Path, help="one for the compiled steps; empty it for a new compiler"
    )
    parser.add_argument("--plans", type=int, default=8, help="of each group of the sweep, or 0")
    parser.add_argument("--fit-only", action="store_true", help="leave the held-out half unseen")
    parser.add_argument("--each", action="store_true", help="also list every run")
    options = parser.parse_args()
    if options.plans != 0 and options.plans < 3:
        parser.error("--plans must be 0, or at least 3")

    runs = published.read("runs.csv", Run)
    fit_half, held_out = published.split(runs)
    halves = {"fitted": fit_half} | ({} if options.fit_only else {"held out": held_out})
    with tempfile.TemporaryDirectory() as temporary:
        folders = [x or Path(temporary) for x in (options.programs, options.executables)]
        for folder in folders:
            folder.mkdir(parents=True, exist_ok=True)
        with closing(Oracle(*folders)) as oracle:
            fitted = Calibration(oracle, fit_half)
            print_constants(fitted)
            print_errors(fitted, halves)
            if options.each:
                print_runs(fitted, halves)
            if options.plans:
                print_sweep(fitted, runs, options.plans)


if __name__ == "__main__":
    main()
