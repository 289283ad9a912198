"""Draws the ratios that `speed.py --json` wrote. It needs Matplotlib."""

import argparse
import json
import statistics
from pathlib import Path

import matplotlib.pyplot as plt

COLOURS = {"torch": "#c8553d", "jax": "#2d6a9f"}


def draw(axes, peers, ratios):
    for row, peer in enumerate(peers):
        if peer not in ratios:
            continue
        low, middle, high = statistics.quantiles(ratios[peer], n=4, method="inclusive")
        whiskers = [[middle - low], [high - middle]]
        axes.barh(row, middle, xerr=whiskers, color=COLOURS[peer.split("-")[0]])
        axes.annotate(f" {middle:.2f}", (high, row), va="center", fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.margins(x=0.22)
    axes.spines[["top", "right"]].set_visible(False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ratios", type=Path)
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    results = json.loads(options.ratios.read_text())
    cases = [case for by_workload in results.values() for case in by_workload.items()]
    workloads = list(dict.fromkeys(workload for workload, _ in cases))
    peers = list(dict.fromkeys(peer for _, ratios in cases for peer in ratios))
    size = (2 + 2.2 * len(workloads), len(results) * (1 + 0.24 * len(peers)))
    figure, grid = plt.subplots(
        len(results), len(workloads), sharey=True, squeeze=False, figsize=size, layout="constrained"
    )
    for panels, (dtype, by_workload) in zip(grid, results.items(), strict=True):
        for axes, workload in zip(panels, workloads, strict=True):
            draw(axes, peers, by_workload.get(workload, {}))
            axes.set_title(f"{workload}, {dtype}")
    grid[0, 0].set_yticks(range(len(peers)), peers)
    grid[0, 0].invert_yaxis()
    figure.supxlabel("A peer's step time over autopar's: median and quartiles", fontsize=10)
    figure.savefig(options.picture, dpi=100)


if __name__ == "__main__":
    main()
