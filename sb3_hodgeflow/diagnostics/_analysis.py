"""Trajectories in, report out."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from sb3_hodgeflow.diagnostics._encoding import encode
from sb3_hodgeflow.diagnostics._estimate import MAX_ROWS, score
from sb3_hodgeflow.diagnostics._report import Report
from sb3_hodgeflow.diagnostics._trajectories import Trajectories
from sb3_hodgeflow.diagnostics._verdict import MIN_STEPS, MIN_STEPS_FOR_MARKOV, conclude


def analyse(data: Trajectories, max_history: int, seed: int, advance: Callable[[], None] = lambda: None) -> Report:
    """Test the data for memory. ``advance`` is called after each stage of the fit."""
    data = _without_time_limit(data)
    warnings = list(data.warnings)
    if not data.actions:
        warnings.append(
            "There is no action column. If anything acts on this system, add it: without its actions, "
            "a Markov plant looks non-Markov."
        )
    if len(data) > MAX_ROWS:
        warnings.append(f"The fit used {MAX_ROWS:,} steps drawn at random, each with its full history.")
    n_episodes = int(data.first.sum())
    report = Report(
        "inconclusive",
        "",
        data.source,
        len(data),
        n_episodes,
        max_history,
        seed,
        roles=data.roles,
        warnings=(*warnings,),
    )
    if len(data) - n_episodes < MIN_STEPS <= len(data):
        reason = f"Too little data: only {len(data) - n_episodes} steps have an earlier step in their episode."
        return replace(report, reason=reason)
    if len(data) < MIN_STEPS:
        needs = f"The test needs {MIN_STEPS} steps to find memory, and {MIN_STEPS_FOR_MARKOV:,} to rule it out."
        return replace(report, reason=f"Too little data: {len(data)} steps. {needs}")

    rng = np.random.default_rng([seed, 1])
    # The matrices are small: more threads would be slower, and would make the result depend on the machine.
    with threadpool_limits(1, user_api="blas"):
        encoded = encode(data, rng)
        if not encoded.probes:
            return replace(report, reason="Nothing varies in this data, so there is nothing to predict.")
        report = conclude(report, encoded, score(encoded, max_history, rng, advance))

    if data.logged and data.actions and report.history == 1:
        shifted = (
            "An action column that is shifted by a row also gives a history of 1. Check that each row holds "
            "the observation, then the action taken on it, then the reward that followed."
        )
        report = replace(report, warnings=(*report.warnings, shifted))
    return report


def _without_time_limit(data: Trajectories) -> Trajectories:
    """Many logs and some environments report a time limit as termination, which a long history would "predict"."""
    lengths, last = data.age + 1, np.roll(data.first, -1)
    limit = lengths.max(initial=0)
    at_limit = data.terminated & (lengths == limit)
    just_before = np.count_nonzero(data.terminated & (lengths == limit - 1))
    if at_limit.sum() < 3 * (just_before + 1) or np.any(last & (lengths == limit) & ~data.terminated):
        return data
    warning = (
        f"{at_limit.sum():,} episodes terminate at step {limit} and none runs longer: that is read as a time limit."
    )
    return replace(data, terminated=data.terminated & ~at_limit, warnings=[*data.warnings, warning])
