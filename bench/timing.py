"""What the timed benchmarks share."""

import statistics
import time

WARM_UP_STEPS = 2
LOSS_TOLERANCE = 1e-4


def timed(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return result, time.perf_counter() - start


def summary(values, form):
    low, middle, high = statistics.quantiles(values, n=4, method="inclusive")
    return f"median {middle:{form}}, quartiles {low:{form}} to {high:{form}}"
