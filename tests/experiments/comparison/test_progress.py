import pytest

from sb3_hodgeflow.experiments.comparison.plan import Cell
from sb3_hodgeflow.experiments.comparison.progress import Estimate


def runs(algo, steps, seeds, task="task"):
    return Cell(task, algo, seeds, {"algo": algo, "steps": steps}, key=f"{task}-{algo}").runs()


def test_each_run_is_priced_by_the_most_similar_runs_seen():
    fast, slow = runs("fast", 1000, [0, 1, 2]), runs("slow", 1000, [0, 1])
    longer, unseen = runs("fast", 3000, [0], "other"), runs("unseen", 400, [0])
    now = [0.0]
    estimate = Estimate([*fast, *slow, *longer, *unseen], clock=lambda: now[0])
    assert estimate.seconds_left(slots=1) is None

    estimate.end(fast[0], seconds=10)
    estimate.end(fast[1], seconds=None)  # Failed
    estimate.advance(slow[0], 0)
    now[0] = 50
    estimate.advance(slow[0], 500)
    assert estimate.steps_left() == 1000 + 500 + 1000 + 3000 + 400
    # fast: 10 + 30; slow: 50 + 100; unseen, at the overall 60 s for 1,500 steps: 16.
    assert estimate.seconds_left(slots=1) == pytest.approx(206)
    assert estimate.seconds_left(slots=2) == pytest.approx(103)
    assert estimate.seconds_left(slots=50) == pytest.approx(100)  # One run cannot be split.
