"""Prints what `speed.py` measured, with its tables in Markdown.

`duels` maps each peer that ran to its `Duel`, or to None if it was abandoned after `patience`
seconds.
"""

import statistics


def spread(values, form):
    low, middle, high = statistics.quantiles(values, n=4, method="inclusive")
    return f"{middle:{form}} ({low:{form}} to {high:{form}})"


def median_ms(seconds):
    return f"{1e3 * statistics.median(seconds):,.1f}"


def format_row(cells):
    return f"| {' | '.join(cells)} |"


def print_table(headings, rows):
    rule = "|---" * len(headings) + "|"
    print("", format_row(headings), rule, *map(format_row, rows), sep="\n", flush=True)


def print_solo(solo):
    print(
        f"the planned step takes {spread([1e3 * each for each in solo.seconds], ',.1f')} ms; "
        f"{1e3 * solo.predicted_seconds:,.1f} is predicted, "
        f"an error of {solo.prediction_error():+.0%}"
    )
    for library, rates in solo.matmul_rates.items():
        print(
            f"{library} multiplies {solo.matmul_type} at "
            f"{spread([rate / 1e9 for rate in rates], '.0f')} GFLOP/s, and the planned step "
            f"reaches {spread(solo.shares_of_matmul_rate(library), '.0%')} of that",
            flush=True,
        )


def describe_duel(peer, duel, patience):
    """Returns the cells of a row of `print_duels`."""
    if duel is None:
        return [str(peer), f"over {patience:g} s", "", "", "", ""]
    return [
        str(peer),
        median_ms(duel.seconds["peer"]),
        median_ms(duel.seconds["planned"]),
        spread(duel.ratios(), ".2f"),
        spread(duel.ratios(peer.split), ".2f") if peer.split in duel.seconds else "",
        f"{duel.peer_bytes / 1e9:.2f}",
    ]


def print_duels(duels, patience):
    print_table(
        ["Peer", "Its ms", "Planned, ms", "Its time over planned", "Over the same split", "Its GB"],
        [describe_duel(peer, duel, patience) for peer, duel in duels.items()],
    )


def describe_fastest(duels, patience):
    """Ratios rank the peers, because the machine's speed drifts between one and the next."""
    ratios = {peer: duel.ratios() for peer, duel in duels.items() if duel}
    if not ratios:
        return f"over {patience:g} s" if duels else ""
    fastest = min(ratios, key=lambda peer: statistics.median(ratios[peer]))
    return f"{spread(ratios[fastest], '.2f')}, `{fastest}`"


def print_summary(results, patience):
    """`results` maps the name of a workload and a type to its `Solo` and its duels."""
    rows = []
    for (name, dtype), (solo, duels) in results.items():
        share = min(statistics.median(solo.shares_of_matmul_rate(x)) for x in solo.matmul_rates)
        pytorch = {peer: duel for peer, duel in duels.items() if peer.framework == "torch"}
        rows.append(
            [
                name,
                dtype,
                median_ms(solo.seconds),
                f"{1e3 * solo.predicted_seconds:,.1f}",
                f"{solo.prediction_error():+.0%}",
                f"{share:.0%}",
                describe_fastest(duels, patience),
                describe_fastest(pytorch, patience),
            ]
        )
    own = ["Workload", "Type", "autopar, ms", "Predicted", "Error", "Of the best matmul rate"]
    print_table([*own, "Fastest peer over autopar", "Fastest PyTorch over autopar"], rows)
