"""Compares predicted step times with measured ones, and the planner's choice with the best.

The machine is probed first. The strategies take turns step by step, because its speed drifts.
"""

import argparse
import contextlib
import functools
import statistics
import tempfile

import autopar
from machine import probe
from timing import alternate, timed
from workloads import TYPES, WORKLOADS


def list_strategies(workload):
    return {
        "one rank, two threads": {},
        "dp=2": {"mesh": "dp=2"},
        "dp=2, ZeRO-1": {"mesh": "dp=2", "sharding": {"stage": 1}},
        "dp=2, ZeRO-3": {"mesh": "dp=2", "sharding": {"stage": 3}},
        "dp=2, 4 micro-batches": {"mesh": "dp=2", "micro_batches": 4},
        "dp=2, recomputing": {"mesh": "dp=2", "recompute": {"modules": [workload.blocks]}},
        "tp=2": {"mesh": "tp=2"},
        "tp=2, sequence parallel": {"mesh": "tp=2", "sequence_parallel": True},
        "sep=2": {"mesh": "sep=2"},
        "pp=2, 1f1b, 2 micro-batches": {"mesh": "pp=2", "micro_batches": 2},
        "pp=2, 1f1b, 8 micro-batches": {"mesh": "pp=2", "micro_batches": 8},
        "pp=2, zb-v, 4 micro-batches": {
            "mesh": "pp=2",
            "micro_batches": 4,
            "pipeline": {"schedule": "zb-v"},
        },
    }


def compile_strategies(program, strategies, common):
    """Leaves out those that the model cannot take, such as micro-batches with batch norm."""
    compiled = {}
    for name, own in strategies.items():
        try:
            compiled[name] = autopar.compile(program, common | own)
        except autopar.Error as error:
            print(f"{name} is left out: {str(error).splitlines()[0]}")
    return compiled


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--type", choices=TYPES, default="f32")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument(
        "--only", default="", metavar="TEXT", help="takes the strategies with this in their names"
    )
    arguments = parser.parse_args()
    workload = WORKLOADS[arguments.workload]
    model = workload.model()
    program = autopar.from_torch(model, workload.batch(0))

    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        cluster = probe(folder)
        print(cluster.read_text())
        common = workload.strategy(arguments.type) | {"cluster": cluster}
        chosen = autopar.explain(program, common | {"auto": {}}).report
        planned = f"the planner's: {chosen['summary']}"
        strategies = {
            name: own for name, own in list_strategies(workload).items() if arguments.only in name
        }
        compiled = compile_strategies(program, strategies, common)
        compiled[planned] = autopar.compile(program, chosen["strategy"])

        def step(trainer: autopar.Trainer, number: int) -> tuple[float, float]:
            outputs, seconds = timed(trainer.step, workload.batch(number))
            return outputs["loss"], seconds

        sides = {
            name: functools.partial(
                step, stack.enter_context(autopar.Trainer(own, model.state_dict()))
            )
            for name, own in compiled.items()
        }
        tolerance = max(1e-3, workload.tolerance(arguments.type))
        times = alternate(sides, arguments.steps, tolerance)

    measured = {name: statistics.median(seconds) for name, seconds in times.items()}
    errors = []
    for name, seconds in measured.items():
        predicted = compiled[name].report()["predicted_step_seconds"]
        errors.append(predicted / seconds - 1)
        print(f"| {name} | {predicted * 1e3:.1f} | {seconds * 1e3:.1f} | {errors[-1]:+.0%} |")
    best = min(measured, key=measured.__getitem__)
    ratios = [own / other for own, other in zip(times[planned], times[best], strict=True)]
    print(f"median error {statistics.median(map(abs, errors)):.1%}")
    print(f"the planner's over the best ({best}), step by step: {statistics.median(ratios):.3f}")


if __name__ == "__main__":
    main()
