"""A job on a log: train on it, then estimate the agent's return from it."""

from pathlib import Path
from typing import Any

import numpy as np

from sb3_hodgeflow.auto import AutoHFPS
from sb3_hodgeflow.diagnostics import Report, diagnose
from sb3_hodgeflow.job import answer
from sb3_hodgeflow.job.folder import log_digest, objective_text
from sb3_hodgeflow.job.outcome import Curve, Outcome, Shown, Signals
from sb3_hodgeflow.offline import estimate_return
from sb3_hodgeflow.offline._survey import read as check_log
from sb3_hodgeflow.plant import Log
from sb3_hodgeflow.plant.objective import Objective
from sb3_hodgeflow.plant.signals import Layout
from sb3_hodgeflow.plant.steps import Steps

_SHOWN_STEPS = 500


class LogJob:
    """:param steps: updates, or ``None`` for as many as the log calls for"""

    def __init__(self, log: Log, steps: int | None, seed: int, objective: Objective | None) -> None:
        check_log(log)
        self.name, self._log, self._steps, self._seed = log.source, log, steps, seed
        self.identity = {"source": "a log", "log's checksum": log_digest(log), "--steps": steps, "--seed": seed}
        self.objective, self.identity["objective"] = objective, objective_text(objective)

    def diagnose(self) -> Report:
        return diagnose(self._log, seed=self._seed, progress_bar=True)

    def train(self, checkpoint: Path) -> AutoHFPS:
        return AutoHFPS.from_log(self._log, seed=self._seed, n_updates=self._steps, device="cpu")

    def evaluate(self, model: AutoHFPS, controller: Any) -> Outcome:
        estimate = estimate_return(model, self._log)
        known, (low, high) = np.isfinite(estimate.interval).all(), map(answer.number, estimate.interval)
        value = f"{answer.number(estimate.value)} ({low} to {high})" if known else "unknown"
        columns = self._log.observation_columns, self._log.action_columns
        caption = "What the agent would have done at each step, given the logged past."
        outcome = Outcome(
            answer.from_estimate(estimate),
            "the log",
            Signals(*columns, (self.objective or Objective()).goal(*columns), self._log.sample_time),
            table=[(f"Return over {estimate.horizon:,} steps", value, answer.number(estimate.logged))],
            episodes=[Shown("A stretch of the log", caption, *self._stretch(model, controller))],
            curve=_curve(model, estimate.logged),
            warnings=[*(estimate.warnings if known else ()), *self._log.warnings],
        )
        if outcome.answer.verdict != answer.BETTER:
            advice = "A longer log helps, and so does one in which some of the actions were moved a little."
            outcome.answer = outcome.answer._replace(advice=advice)
        return outcome

    def _stretch(self, model: AutoHFPS, controller: Any) -> tuple[Steps, Steps]:
        steps, seen = self._log.steps, Layout(model.observation_space, "observation")
        starts = np.flatnonzero(steps.first)
        lengths = np.diff(starts, append=len(self._log)).clip(max=_SHOWN_STEPS)
        rows = slice(start := starts[lengths.argmax()], start + lengths.max())
        logged = steps._replace(observations=steps.observations[rows], actions=steps.actions[rows])
        told = zip(logged.observations, [None, *logged.actions], strict=False)
        chosen = [np.ravel(controller(seen.unflatten(row), applied)) for row, applied in told]
        return logged._replace(actions=np.array(chosen, float)), logged


def _curve(model: AutoHFPS, logged: float) -> Curve | None:
    """Training on a log makes a few candidates in turn. Those that the log cannot judge are left out."""
    candidates = vars(model)["_candidates"]
    judged = [candidate for candidate in candidates if np.isfinite(candidate["interval"]).all()]
    kept = next(candidate["updates"] for candidate in candidates if candidate["chosen"])
    caption = f"Each point is a candidate, bolder than the one before. The agent is the one after {kept:,} updates."
    updates, values = ([candidate[key] for candidate in judged] for key in ("updates", "value"))
    return Curve(updates, values, "Updates", "Estimated return", logged, caption) if judged else None
