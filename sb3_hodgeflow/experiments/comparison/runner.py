"""Checks a plan, then runs what its folder lacks."""

import dataclasses
import os
import queue
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from functools import partial
from typing import Any, Protocol

from rich.console import Console

from sb3_hodgeflow.experiments.comparison.launcher import Failure, Launcher
from sb3_hodgeflow.experiments.comparison.plan import Plan, Record, Run
from sb3_hodgeflow.experiments.comparison.progress import Display, Estimate
from sb3_hodgeflow.experiments.comparison.store import Results, Store

Outcomes = Generator[tuple[Run, Record | Failure], None, None]
_PROBLEMS_SHOWN = 5


class Pool(Protocol):
    """Somewhere to train."""

    def slots(self) -> int:
        """How many runs can go on at once."""

    def train(self, runs: list[Run], keep_models: bool, on_progress: Callable[[Run, int], None]) -> Outcomes:
        """Yield each run as it ends. Closing the generator stops the rest."""


class LocalPool:
    """This machine.

    :param launcher: one that has already paid for its start-up; it is closed with the pool's own
    :param jobs: runs at a time; by default one for each core that this process may use
    """

    def __init__(self, launcher: Launcher, jobs: int | None = None) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        self._launchers = [launcher, *(Launcher() for _ in range((jobs or cores or 1) - 1))]

    def slots(self) -> int:
        return len(self._launchers)

    def train(self, runs: list[Run], keep_models: bool, on_progress: Callable[[Run, int], None]) -> Outcomes:
        idle: queue.SimpleQueue[Launcher] = queue.SimpleQueue()
        for launcher in self._launchers:
            idle.put(launcher)

        def train_one(run: Run) -> tuple[Run, Record | Failure]:
            launcher = idle.get()
            try:
                return run, launcher.call(
                    "train", run.cell, run.seed, keep_models, on_progress=partial(on_progress, run)
                )
            finally:
                idle.put(launcher)

        threads = ThreadPoolExecutor(self.slots())
        try:
            for future in as_completed([threads.submit(train_one, run) for run in runs]):
                yield future.result()
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
            for launcher in self._launchers:
                launcher.close()


def resolve(plan: Plan, launcher: Launcher) -> Plan:
    """Give every cell its full configuration and its key."""
    return dataclasses.replace(plan, cells=_ask(launcher, "resolve", plan.cells))


def check(runs: list[Run], launcher: Launcher) -> list[str]:
    """Build the environment and the model of every cell among ``runs``, and return the warnings that they gave."""
    cells = list({run.cell.key: run.cell for run in reversed(runs)}.values())[::-1]
    return list(dict.fromkeys(_ask(launcher, "check", cells)))


def missing_runs(results: Results) -> list[Run]:
    """Agents with the same configuration share their runs."""
    return list({run.id: run for run in results.plan.runs() if run.id not in results.records}.values())


def run_missing(
    results: Results, store: Store, pool: Pool, console: Console, keep_models: bool
) -> list[tuple[Run, str]]:
    """Train and store what ``results`` lacks, and return the runs that failed with their errors."""
    pending, failures = missing_runs(results), []
    estimate = Estimate(pending)
    for run in results.plan.runs():
        if run.id in results.records:
            estimate.add_history(run, results.records[run.id]["wall_seconds"])
    display = Display(console, estimate, len(pending), pool.slots)
    with display, closing(pool.train(pending, keep_models, display.advance)) as outcomes:
        for run, outcome in outcomes:
            if isinstance(outcome, Failure):
                error = " ".join(outcome.error.split())
                store.save_failure(run, error, outcome.details)
                failures.append((run, error))
                display.end(run, None, f"FAILED, {error}")
            else:
                model_files = outcome.pop("model_files", {})
                store.save_model(run, model_files)
                store.save(run, outcome)
                seconds, kept = outcome["wall_seconds"], f", kept as {store.model_path(run)}" if model_files else ""
                display.end(run, seconds, f"return {outcome['curve']['return'][-1]:.4g} in {seconds:.0f} s{kept}")
    return failures


def _ask(launcher: Launcher, function: str, cells: Any) -> Any:
    answer = launcher.call(function, cells)
    if isinstance(answer, Failure):
        raise ValueError(f"the plan could not be checked: {answer.error}")
    value, found = answer
    if problems := list(dict.fromkeys(found)):
        more = [f"and {len(problems) - _PROBLEMS_SHOWN} more"] if len(problems) > _PROBLEMS_SHOWN else []
        raise ValueError("nothing was run: " + " | ".join(problems[:_PROBLEMS_SHOWN] + more))
    return value
