from sb3_hodgeflow.experiments.comparison import progress
from sb3_hodgeflow.experiments.comparison.plan import Cell


def test_the_time_left_follows_from_the_share_of_the_steps(monkeypatch, capsys):
    now = [0.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    first, second = Cell("task", "dqn", [0, 1], {"steps": 1000}, key="cell").runs()
    display = progress.Display([first, second], lambda completed: None)
    now[0] = 100
    display.advance(first, 500)
    display.end(first, "done")
    display.end(second, "done")
    assert capsys.readouterr().out.splitlines() == [
        "[0/2] 25% of the steps; about 0:05:00 left",
        "[1/2] dqn on task, seed 0: done; about 0:01:40 left",
        "[2/2] dqn on task, seed 1: done",
    ]
