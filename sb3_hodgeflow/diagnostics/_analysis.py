"""Trajectories in, report out."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from sb3_hodgeflow.diagnostics._delays import find_delays
from sb3_hodgeflow.diagnostics._encoding import encode
from sb3_hodgeflow.diagnostics._estimate import MAX_ROWS, score
from sb3_hodgeflow.diagnostics._power import blind_spot, follows_observations
from sb3_hodgeflow.diagnostics._report import Report
from sb3_hodgeflow.diagnostics._result import Delay
from sb3_hodgeflow.diagnostics._summary import steps
from sb3_hodgeflow.diagnostics._trajectories import Trajectories
from sb3_hodgeflow.diagnostics._verdict import MIN_STEPS, MIN_STEPS_FOR_MARKOV, conclude


def analyse(data: Trajectories, max_history: int, seed: int, advance: Callable[[], None]) -> tuple[Report, bool]:
    """Test the data for memory, and say whether that includes past rewards. ``advance`` is called after each stage."""
    data = _without_overwritten_ends(_without_time_limit(data))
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
        return replace(report, reason=reason), False
    if len(data) < MIN_STEPS:
        needs = f"The test needs {MIN_STEPS} steps to find memory, and {MIN_STEPS_FOR_MARKOV:,} to rule it out."
        return replace(report, reason=f"Too little data: {len(data)} steps. {needs}"), False

    rng = np.random.default_rng([seed, 1])
    # The matrices are small: more threads would be slower, and would make the result depend on the machine.
    with threadpool_limits(1, user_api="blas"):
        encoded = encode(data, rng)
        if not encoded.probes:
            return replace(report, reason="Nothing varies in this data, so there is nothing to predict."), False
        estimate = score(encoded, max_history, rng, advance)
        report, needs_rewards = conclude(report, encoded, estimate)
        controlled = [] if data.random_actions else follows_observations(encoded, rng)
        if controlled:
            report = _with_feedback(report, controlled)
        if report.verdict == "non-markov":
            report = _with_delays(report, find_delays(encoded, report.affected, max_history, rng))
        elif report.verdict == "markov" and (why := blind_spot(data, encoded, estimate, max_history, rng)):
            report = _withheld(report, why)

    if data.logged and data.actions and report.history == 1:
        shifted = (
            "An action column that is shifted by a row also gives a history of 1. Check that each row holds "
            "the observation, then the action taken on it, then the reward that followed."
        )
        report = replace(report, warnings=(*report.warnings, shifted))
    return report, needs_rewards


def _withheld(report: Report, why: str) -> Report:
    reason = f"No memory was found, but this data could hide it. {why}"
    return replace(report, verdict="inconclusive", reason=reason, interval=(0.0, 1.0))


def _with_feedback(report: Report, controlled: list[str]) -> Report:
    names = ", ".join(controlled[:3]) + (", ..." if len(controlled) > 3 else "")
    warning = (
        f"The actions ({names}) follow from the observations, as under a feedback controller with little noise. "
        "That understates memory and hides delays. Log steps with random moves added to the controller's output, "
        "as record(env, controller, noise=...) does."
    )
    if report.verdict == "markov":
        report = _withheld(report, "The actions follow from the observations: add random moves to them.")
    return replace(report, warnings=(*report.warnings, warning))


def _with_delays(report: Report, delays: tuple[Delay, ...]) -> Report:
    sentences = [
        f"The input {delay.action} acts on {delay.signal} after a delay of {steps(delay.steps)}."
        for delay in delays[:3]
    ]
    return replace(report, delays=delays, reason=" ".join([report.reason, *sentences]))


def _without_overwritten_ends(data: Trajectories) -> Trajectories:
    """A ``VecEnv`` reports the next episode's first observation as the last one, if ``reset`` reuses that array."""
    ends = np.flatnonzero(data.first)[1:] - 1
    pairs = [(column, column.following) for column in data.observations if column.following is not None]
    repeated = np.all([following[ends] == column.values[ends + 1] for column, following in pairs], axis=0)
    if not pairs or not len(ends) or repeated.mean() < 0.9:
        return data
    unknown = np.roll(data.first, -1)
    return replace(data, observations=[c._replace(following=np.where(unknown, np.nan, after)) for c, after in pairs])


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
