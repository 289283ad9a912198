"""Says where a step's time goes: `kernel_times.py BENCHMARK EXECUTABLE [TRACE]`.

A traced step is no CUDA graph, and has events around each instruction. So the time of a very short
instruction is mostly that of its launch.
"""

import collections
import dataclasses
import gzip
import json
import math
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from files import load, run_tool
from jobs import show_stack_when_ended
from workloads.gpu import BENCHMARKS

SKIPPED_STEPS, TRACED_STEPS = 2, 3

Event = dict[str, Any]


@dataclasses.dataclass
class Total:
    calls: int = 0
    seconds: float = 0
    bytes: float = 0
    flops: float = 0


def count_flops(event: Event) -> float:
    sizes = event["args"]
    if "mnk" in sizes:
        return 2 * math.prod(sizes["batch"] + sizes["mnk"])
    if "sizes" not in sizes:
        return 0
    *scores, key_width, value_width = sizes["sizes"]
    # The gradient has five matmuls, since it computes the scores again.
    is_gradient = event["name"] == "attention_gradient"
    widths = 3 * key_width + 2 * value_width if is_gradient else key_width + value_width
    return (1 if sizes["causal"] else 2) * math.prod(scores) * widths


def name_instruction(event: Event) -> str:
    """The same instruction of each layer gets the same name."""
    sizes = event["args"]
    what = next((sizes[key] for key in ("kernel", "mnk", "sizes", "shapes") if key in sizes), "")
    place = re.sub(r"\.\d+\b", ".*", re.sub(r"\S*/", "", sizes["location"]))
    return " ".join(filter(None, [event["name"], str(what).replace(" ", ""), place]))


def name_line(event: Event) -> str:
    found = re.search(r"[^\s/]+:\d+", event["args"]["location"])
    return found[0] if found else "no source line"


def tabulate(events: list[Event], name: Callable[[Event], str], has_rates: bool) -> list[str]:
    totals: dict[str, Total] = collections.defaultdict(Total)
    for event in events:
        total = totals[name(event)]
        total.calls += 1
        total.seconds += event["dur"] * 1e-6
        total.bytes += event["args"].get("bytes", 0)
        total.flops += count_flops(event)
    all_seconds, rows = sum(total.seconds for total in totals.values()), []
    for title, total in sorted(totals.items(), key=lambda item: -item[1].seconds):
        rate = ""
        if has_rates and total.seconds and total.flops:
            rate = f"{total.flops / total.seconds / 1e12:.0f} TFLOP/s"
        elif has_rates and total.seconds and total.bytes:
            rate = f"{total.bytes / total.seconds / 1e9:.0f} GB/s"
        rows.append(
            f"{total.seconds / TRACED_STEPS * 1e3:8.2f} ms {total.seconds / all_seconds:4.0%} "
            f"{total.calls // TRACED_STEPS:5} x {rate:>12}  {title}"
        )
    return rows


def summarise(trace: dict[str, list[Event]]) -> dict[str, Any]:
    slices = [event for event in trace["traceEvents"] if event["ph"] == "X"]
    entries = [event for event in slices if event["cat"] == "entry"]
    events = [event for event in slices if event["cat"] != "entry"]
    busy, whole = (sum(x["dur"] for x in each) * 1e-3 / TRACED_STEPS for each in (events, entries))
    return {
        "summary": f"{len(events) // TRACED_STEPS} instructions take {busy:.1f} ms, "
        f"and a traced step {whole:.1f} ms",
        "tables": {
            "kind": tabulate(events, lambda event: event["name"], has_rates=True),
            "instruction": tabulate(events, name_instruction, has_rates=True),
            # A line has instructions of several kinds, and so no one rate.
            "source line": tabulate(events, name_line, has_rates=False),
        },
    }


def main(name: str, executable: str, kept: str | None = None) -> None:
    show_stack_when_ended()
    workload = BENCHMARKS[name]
    batches = [workload.batch(step) for step in range(SKIPPED_STEPS + TRACED_STEPS)]
    options = ["--trace=trace", f"--trace-skip={SKIPPED_STEPS}", f"--trace-steps={TRACED_STEPS}"]
    with tempfile.TemporaryDirectory() as folder:
        run_tool(load(executable), workload.model().state_dict(), batches, Path(folder), *options)
        trace = Path(folder, "trace").read_bytes()
    if kept:
        Path(kept).write_bytes(gzip.compress(trace))
    print(json.dumps(summarise(json.loads(trace))))


if __name__ == "__main__":
    main(*sys.argv[1:])
