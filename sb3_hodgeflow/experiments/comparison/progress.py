"""Progress on the terminal, with an estimate of the time left."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable
from datetime import timedelta
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from sb3_hodgeflow.experiments.comparison.plan import Run

_LOG_SECONDS = 60  # Between lines, where the output is a file and no run has ended.


def _groups(run: Run) -> list[Hashable]:
    """The sets of runs that tell how fast ``run`` will be, the most alike first."""
    return [("cell", run.cell.key), ("algo", run.cell.config["algo"]), "all"]


class Estimate:
    """Time left. Speeds differ tenfold between algorithms, so each run is priced by the most similar ones seen."""

    def __init__(self, pending: list[Run], clock: Callable[[], float] = time.monotonic) -> None:
        self._pending = {run.id: run for run in pending}
        self._clock = clock
        self._active: dict[str, tuple[float, int]] = {}  # The start, and the steps made
        self._finished: dict[Hashable, tuple[float, int]] = defaultdict(lambda: (0.0, 0))  # Seconds and steps

    def add_history(self, run: Run, seconds: float) -> None:
        for group in _groups(run):
            self._finished[group] = (
                self._finished[group][0] + seconds,
                self._finished[group][1] + run.cell.config["steps"],
            )

    def advance(self, run: Run, steps: int) -> None:
        if run.id in self._pending:
            started, before = self._active.get(run.id, (self._clock(), 0))
            # Fewer steps than before: a cluster has started the run again.
            self._active[run.id] = (started if steps >= before else self._clock(), min(steps, run.cell.config["steps"]))

    def end(self, run: Run, seconds: float | None) -> None:
        """``seconds`` is ``None`` for a failed run, which says nothing about speed."""
        del self._pending[run.id]
        self._active.pop(run.id, None)
        if seconds is not None:
            self.add_history(run, seconds)

    def steps_left(self) -> int:
        planned = sum(run.cell.config["steps"] for run in self._pending.values())
        return planned - sum(steps for _, steps in self._active.values())

    def seconds_left(self, slots: int) -> float | None:
        seen = self._finished.copy()
        for run_id, (started, steps) in self._active.items():
            for group in _groups(self._pending[run_id]):
                seen[group] = (seen[group][0] + self._clock() - started, seen[group][1] + steps)
        if not seen["all"][1]:
            return None
        costs = []
        for run in self._pending.values():
            seconds, steps = next(seen[group] for group in _groups(run) if seen[group][1])
            costs.append((run.cell.config["steps"] - self._active.get(run.id, (0, 0))[1]) * seconds / steps)
        return max([sum(costs) / max(slots, len(self._active), 1), *costs])


class Display:
    """A bar on a terminal, and plain lines anywhere. Safe to call from any thread."""

    def __init__(self, console: Console, estimate: Estimate, total: int, slots: Callable[[], int]) -> None:
        self._console, self._estimate, self._total, self._slots = console, estimate, total, slots
        self._ended, self._steps = 0, estimate.steps_left()
        self._lock = threading.Lock()
        self._drawn = self._printed = time.monotonic()
        columns = BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), TextColumn("{task.description}")
        self._bar = Progress(
            *columns, console=console, transient=True, refresh_per_second=2, disable=not console.is_terminal
        )
        self._task = self._bar.add_task("starting", total=self._steps)

    def __enter__(self) -> "Display":
        self._bar.start()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._bar.stop()

    def advance(self, run: Run, steps: int) -> None:
        with self._lock:
            self._estimate.advance(run, steps)
            if time.monotonic() - self._drawn >= 1:
                left = self._draw()
                if not self._console.is_terminal and self._drawn - self._printed >= _LOG_SECONDS:
                    self._print(f"{1 - self._estimate.steps_left() / self._steps:.0%} of the steps{left}")

    def end(self, run: Run, seconds: float | None, outcome: str) -> None:
        with self._lock:
            self._estimate.end(run, seconds)
            self._ended += 1
            self._print(f"{run}: {outcome}{self._draw()}")

    def _draw(self) -> str:
        seconds = self._estimate.seconds_left(self._slots())
        left = f"; about {timedelta(seconds=round(seconds))} left" if seconds else ""
        done = self._steps - self._estimate.steps_left()
        self._bar.update(self._task, completed=done, description=f"{self._ended}/{self._total} runs{left}")
        self._drawn = time.monotonic()
        return left

    def _print(self, text: str) -> None:
        self._console.print(f"[{self._ended}/{self._total}] {text}", markup=False)
        self._printed = time.monotonic()
