"""Times training steps in autopar and in PyTorch and JAX, on all of this machine's cores.

One peer at a time takes turns with autopar, because the machine's speed drifts by more than some
of them differ. Both start from the same weights, and their losses must agree.
"""

import argparse
import importlib.util
import json
import math
import sys
import tempfile
from pathlib import Path

import machine
import tables
from contest import Contest, import_workload
from peers.processes import Peer
from workloads import TYPES, WORKLOADS

SPLITS = ("whole", "data", "sharded", "tensor")
PEERS = {
    str(peer): peer
    for peer in (
        *(Peer("torch", split, compiled) for split in SPLITS for compiled in (False, True)),
        *(Peer("jax", split) for split in SPLITS),
    )
}


def run(contest, peers, patience):
    solo = contest.alone()
    tables.print_solo(solo)
    duels = {}
    for peer in peers:
        duels[peer] = contest.against(peer, patience)
        print(tables.format_row(tables.describe_duel(peer, duels[peer], patience)), flush=True)
    if duels:
        tables.print_duels(duels, patience)
    if any(peer.split == "sharded" for peer in peers):
        print(f"\nZeRO-3 under autopar-run takes {contest.job_bytes('sharded') / 1e9:.2f} GB")
    return solo, duels


def write_ratios(results, path):
    ratios = {}
    for (name, dtype), (_, duels) in results.items():
        own = {str(peer): duel.ratios() for peer, duel in duels.items() if duel}
        ratios.setdefault(dtype, {})[name] = own
    path.write_text(json.dumps(ratios))


def choose_peers(workload, names):
    return [PEERS[name] for name in names if workload.suits(PEERS[name], machine.CORES)]


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--types", nargs="+", choices=TYPES, default=TYPES)
    parser.add_argument(
        "--peers", nargs="*", choices=PEERS, default=list(PEERS), help="with none, autopar is alone"
    )
    parser.add_argument("--turns", type=int, default=7, help="timed turns of each side")
    parser.add_argument(
        "--patience",
        type=float,
        metavar="SECONDS",
        help="abandons a peer when one of its steps takes longer, not counting compilation",
    )
    parser.add_argument("--json", type=Path, help="writes the ratios there, for plot.py")
    options = parser.parse_args()
    if options.turns < 2:
        parser.error("--turns must be at least 2")
    if options.patience is not None and not 0 < options.patience < math.inf:
        parser.error("--patience must be a positive number of seconds")
    peers = [p for name in options.workloads for p in choose_peers(WORKLOADS[name], options.peers)]
    if any(peer.framework == "jax" for peer in peers) and not importlib.util.find_spec("jax"):
        parser.error(f"JAX is missing: {sys.executable} -m pip install jax, or name other --peers")
    return options


def main():
    options = parse_options()
    print(machine.describe(), flush=True)
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        cluster = machine.probe(folder)
        for name in options.workloads:
            imported = import_workload(WORKLOADS[name], Path(folder))
            peers = choose_peers(WORKLOADS[name], options.peers)
            for dtype in options.types:
                print(f"\n{name}, in {dtype}", flush=True)
                contest = Contest(imported, dtype, cluster, options.turns)
                results[name, dtype] = run(contest, peers, options.patience)
                if options.json:
                    write_ratios(results, options.json)
    print(f"\nOn {machine.describe()}:")
    tables.print_summary(results, options.patience)


if __name__ == "__main__":
    main()
