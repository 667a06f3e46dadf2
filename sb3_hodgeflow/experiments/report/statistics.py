"""Intervals and tests on per-seed scores. Every interval is at 95%.

The interquartile mean, the probability of improvement and the stratified bootstrap are those of Agarwal et al.,
"Deep Reinforcement Learning at the Edge of the Statistical Precipice" (2021). A stratum is one task's scores.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

ALPHA = 0.05
RESAMPLES = 2000


class Estimate(NamedTuple):
    """NaN stands for what the sample is too small to give."""

    value: float
    low: float = math.nan
    high: float = math.nan
    p_value: float = math.nan


def mean_interval(scores: np.ndarray) -> Estimate:
    """The mean, with Student's interval."""
    if len(scores) < 2:
        return Estimate(scores.mean())
    half = stats.t.isf(ALPHA / 2, len(scores) - 1) * scores.std(ddof=1) / math.sqrt(len(scores))
    return Estimate(scores.mean(), scores.mean() - half, scores.mean() + half)


def mean_difference(first: np.ndarray, second: np.ndarray) -> Estimate:
    """Mean of ``first`` minus mean of ``second``, with Welch's interval and test."""
    difference, n, m = first.mean() - second.mean(), len(first), len(second)
    if min(n, m) < 2:
        return Estimate(difference)
    if np.ptp(first) == 0 and np.ptp(second) == 0:
        # Saturated tasks give this, and Welch's test has no answer. The exact permutation test has one.
        if first[0] == second[0]:
            return Estimate(0.0, 0.0, 0.0, 1.0)
        return Estimate(difference, p_value=(2 if n == m else 1) / math.comb(n + m, n))
    a, b = first.var(ddof=1) / n, second.var(ddof=1) / m
    error, freedom = math.sqrt(a + b), (a + b) ** 2 / (a**2 / (n - 1) + b**2 / (m - 1))
    half = stats.t.isf(ALPHA / 2, freedom) * error
    return Estimate(difference, difference - half, difference + half, 2 * stats.t.sf(abs(difference) / error, freedom))


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's adjustment for making several tests at once. A NaN is not a test, and stays NaN."""
    tested = np.argsort(p_values)[: np.isfinite(p_values).sum()]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[tested] = np.minimum(1, np.maximum.accumulate(p_values[tested] * np.arange(len(tested), 0, -1)))
    return adjusted


def percent_change(value: float, baseline: float) -> float:
    """The paper's Δ%. It is positive for an improvement, also where returns are negative."""
    return 100 * (value - baseline) / abs(baseline) if baseline else math.nan


def interquartile_mean(strata: Sequence[np.ndarray]) -> Estimate:
    """The mean of the middle half of all scores. Each stratum weighs the same, however many seeds it has."""
    weights = np.concatenate([np.full(len(scores), 1 / (len(scores) * len(strata))) for scores in strata])

    def middle_half(scores: np.ndarray) -> np.ndarray:
        order = np.argsort(scores, axis=-1)
        upper = weights[order].cumsum(axis=-1)
        inside = upper.clip(0.25, 0.75) - (upper - weights[order]).clip(0.25, 0.75)
        return 2 * (inside * np.take_along_axis(scores, order, axis=-1)).sum(axis=-1)

    value = float(middle_half(np.concatenate(strata)))
    if min(map(len, strata)) < 2:
        return Estimate(value)
    rng = np.random.default_rng(0)
    resampled = np.concatenate([rng.choice(scores, (RESAMPLES, len(scores))) for scores in strata], axis=1)
    return Estimate(value, *_percentiles(middle_half(resampled)))


def probability_of_improvement(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> Estimate:
    """The chance that a run of ``first`` beats one of ``second`` on a random task. A tie counts half.

    The bootstrap is overconfident with few seeds: three wins out of three give the interval [1, 1]. So the p-value
    comes from a permutation test, which shuffles the runs within each task.
    """
    rng = np.random.default_rng(0)
    values, resampled, shuffled = [], [], []
    for x, y in zip(first, second, strict=True):
        n, m = len(x), len(y)
        wins = (np.sign(x[:, None] - y[None, :]) + 1) / 2
        values.append(wins.mean())
        x_shares, y_shares = (rng.multinomial(k, np.full(k, 1 / k), RESAMPLES) / k for k in (n, m))
        resampled.append(((x_shares @ wins) * y_shares).sum(axis=1))
        ranks = rng.permuted(np.tile(stats.rankdata(np.concatenate([x, y])), (RESAMPLES, 1)), axis=1)
        shuffled.append((ranks[:, :n].sum(axis=1) - n * (n + 1) / 2) / (n * m))
    value = float(np.mean(values))
    if min(map(len, [*first, *second])) < 2:
        return Estimate(value)
    as_extreme = np.abs(np.mean(shuffled, axis=0) - 0.5) >= abs(value - 0.5) - 1e-12
    return Estimate(value, *_percentiles(np.mean(resampled, axis=0)), (as_extreme.sum() + 1) / (RESAMPLES + 1))


def _percentiles(resampled: np.ndarray) -> tuple[float, float]:
    low, high = np.quantile(resampled, [ALPHA / 2, 1 - ALPHA / 2])
    return float(low), float(high)
