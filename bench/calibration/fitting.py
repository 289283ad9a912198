"""Robust least squares on logarithms, and the agreement of two orders."""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

# The usual relative error of one measurement. A larger one counts less than its square (Huber).
NOISE = 0.05
ROUNDS = 12


class Prior(NamedTuple):
    """What a positive figure is thought to be, and the deviation of its logarithm."""

    value: float
    deviation: float


def fit(
    priors: dict[str, Prior],
    predict: Callable[[dict[str, float]], Sequence[float]],
    measured: Sequence[float],
) -> dict[str, float]:
    """The likeliest figures, by Gauss-Newton steps, to three digits."""
    start = np.log([prior.value for prior in priors.values()])
    firmness = np.diag([1 / prior.deviation for prior in priors.values()])

    def find_errors(point: np.ndarray) -> np.ndarray:
        figures = dict(zip(priors, np.exp(point).tolist(), strict=True))
        return np.log(np.divide(predict(figures), measured)) / NOISE

    point, nudge = start, 0.01
    for _ in range(ROUNDS):
        errors = find_errors(point)
        slopes = np.array([find_errors(point + nudge * x) - errors for x in np.eye(len(point))])
        weights = np.maximum(np.abs(errors), 1) ** -0.5
        step = np.linalg.lstsq(
            np.vstack([(slopes * weights / nudge).T, firmness]),
            np.concatenate([-weights * errors, firmness @ (start - point)]),
        )[0]
        point = point + np.clip(step, -0.5, 0.5)
    return {name: float(f"{x:.3g}") for name, x in zip(priors, np.exp(point), strict=True)}


def spearman(first: Sequence[float], second: Sequence[float]) -> float:
    def rank(values: Sequence[float]) -> np.ndarray:
        """Equal values share the mean of their ranks."""
        return np.sign(np.subtract.outer(values, values)).sum(axis=1)

    return float(np.corrcoef(rank(first), rank(second))[0, 1])


def compare_pairs(first: Sequence[float], second: Sequence[float]) -> list[bool]:
    """For each pair of positions, whether both orders agree. A tie is no agreement."""
    pairs = combinations(zip(first, second, strict=True), 2)
    return [(a - c) * (b - d) > 0 for (a, b), (c, d) in pairs]
