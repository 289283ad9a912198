"""Measures each pipeline schedule's idle share beside the simulated one, and compile time.

The schedules take turns step by step, because a shared machine's speed drifts.
"""

import argparse
import contextlib
import functools
import os
import statistics

import torch

import autopar
from timing import alternate, summary, timed
from workloads import ADAMW, GPTS

SCHEDULES = ["gpipe", "1f1b", "interleaved", "zb-h1", "zb-v"]
FEW, MANY = 4, 64


def get_strategy(stages, schedule, micro_batches):
    return {
        "mesh": f"pp={stages}",
        "micro_batches": micro_batches,
        "pipeline": {"schedule": schedule},
        "optimizer": {"type": "adamw", **ADAMW},
    }


def get_idle_share(timings):
    working = statistics.mean(
        rank["seconds"] - rank["blocked_seconds"] for rank in timings["ranks"]
    )
    return 1 - working / timings["wall_seconds"]


def compare_schedules(workload, options):
    model = workload.model()
    program = autopar.from_torch(model, workload.batch(0))
    compiled = {
        name: autopar.compile(program, get_strategy(options.stages, name, options.micro_batches))
        for name in SCHEDULES
    }

    def run_step(trainer, number):
        return trainer.step(workload.batch(number))["loss"], trainer.timings()

    with contextlib.ExitStack() as stack:
        sides = {}
        for name in SCHEDULES:
            trainer = stack.enter_context(autopar.Trainer(compiled[name], model.state_dict()))
            sides[name] = functools.partial(run_step, trainer)
        timings = alternate(sides, options.steps)

    for name in SCHEDULES:
        report = compiled[name].report()
        held = max(part["activation_bytes"] for part in report["programs"]) / 2**20
        idle = [get_idle_share(step) for step in timings[name]]
        milliseconds = [1000 * step["wall_seconds"] for step in timings[name]]
        print(f"{name}, cut at {', '.join(report['strategy']['pipeline']['cuts'])}")
        print(f"  simulated idle  {report['bubble_fraction']:.1%}")
        print(f"  measured idle   {summary(idle, '.1%')}")
        print(f"  ms a step       {summary(milliseconds, ',.0f')}")
        print(f"  activations     {held:.0f} MiB on the fullest stage", flush=True)


def compare_compile_times(workload, options):
    # With a sample for each micro-batch, none is empty.
    workload = workload.replace(batch_size=MANY)
    program = autopar.from_torch(workload.model(), workload.batch(0))
    print(f"compile time at {MANY} micro-batches over that at {FEW}, at batch size {MANY}")
    for name in SCHEDULES:
        seconds = {FEW: [], MANY: []}
        for _ in range(options.compilations):
            for count, times in seconds.items():
                strategy = get_strategy(options.stages, name, count)
                times.append(timed(autopar.compile, program, strategy)[1])
        ratios = [many / few for few, many in zip(seconds[FEW], seconds[MANY], strict=True)]
        few = statistics.median(seconds[FEW])
        print(f"  {name:12}{summary(ratios, '.2f')} ({few:.2f} s at {FEW})", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", nargs="?", choices=GPTS, default="gpt-mini")
    parser.add_argument("--stages", type=int, default=2, help="each needs a core of its own")
    parser.add_argument("--micro-batches", type=int, default=8)
    parser.add_argument("--steps", type=int, default=15, help="timed steps of each schedule")
    parser.add_argument("--compilations", type=int, default=5, help="of each schedule and count")
    options = parser.parse_args()
    if min(options.steps, options.compilations, options.stages) < 2:
        parser.error("--steps, --compilations and --stages must be at least 2")
    torch.set_num_threads(1)
    os.environ["AUTOPAR_THREADS"] = str(options.stages)

    print(f"{options.workload}, pp={options.stages}, {options.micro_batches} micro-batches")
    compare_schedules(GPTS[options.workload], options)
    compare_compile_times(GPTS[options.workload], options)


if __name__ == "__main__":
    main()
