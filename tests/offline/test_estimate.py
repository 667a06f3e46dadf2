import math

import numpy as np
import pandas as pd
import pytest
import torch as th

from sb3_hodgeflow import estimate_return, record
from sb3_hodgeflow.offline._estimate import Estimate, _actions_of, estimate_with
from sb3_hodgeflow.offline._evaluation import Evaluator
from sb3_hodgeflow.offline._runs import Runs
from sb3_hodgeflow.offline.training import survey_of
from tests.helpers import Noise, make
from tests.offline.plants import Dial, dial_table


@pytest.fixture(scope="module")
def evaluator():
    return Evaluator(survey_of(dial_table(3300)))


@pytest.mark.parametrize(("offset", "verdict"), [(3, "better"), (10, "cannot tell"), (15, "worse")])
def test_the_interval_holds_the_true_return(evaluator, offset, verdict):
    estimate = estimate_with(evaluator, lambda target: target + offset)
    # Ten steps cost offset² / 100 each. The log's cost (5² + 15² / 3) / 100.
    assert estimate.horizon == 10 and estimate.logged == pytest.approx(-10, abs=0.6)
    assert estimate.interval[0] < -(offset**2) / 10 < estimate.interval[1] < estimate.interval[0] + 6
    assert (estimate.verdict, estimate.warnings) == (verdict, ())


def test_actions_that_the_log_never_tried_get_no_number(evaluator):
    estimate = estimate_with(evaluator, lambda target: target - 20)
    assert estimate.interval == (-math.inf, math.inf) and estimate.verdict == "cannot tell"
    assert str(estimate).startswith("This log cannot tell how well") and "outside what the log covers" in str(estimate)


def test_a_late_effect_counts():
    """An action pays 1 at once, and costs 2 three steps later, in one long episode."""
    action = np.random.default_rng(0).integers(2, size=2001)
    reward = action - 2.0 * np.roll(action, 3)
    estimate = estimate_return(lambda _: 1, pd.DataFrame({"x": np.roll(reward, 1), "action": action, "reward": reward}))
    assert estimate.horizon == 100 and estimate.verdict == "worse"
    assert estimate.value == pytest.approx(3 * 0 - 97, abs=5)  # The first three steps pay for logged actions.


def test_a_short_log_cannot_tell_and_the_random_state_is_left_alone():
    before = th.get_rng_state(), np.random.get_state()[2]
    model_free = estimate_return(lambda target: target, dial_table(300))
    assert "too short" in model_free.warnings[0] and model_free.verdict == "cannot tell"
    assert th.equal(before[0], th.get_rng_state()) and before[1] == np.random.get_state()[2]


@pytest.mark.parametrize("name", ["HFPS", "DuelingDQN", "ADRQN", "HodgeActorCritic"])
def test_any_model_is_asked_with_the_logged_past(name):
    model = make(name, **({"memory": 2} if name == "HFPS" else {}))
    log = record(Noise(), model, 60, seed=0)
    assert np.array_equal(_actions_of(model, Runs.of(log)), log.steps.actions)
    with pytest.raises(ValueError, match=r"shape \(1,\), and the environment's \(3,\)"):
        estimate_return(model, record(Dial(), lambda target: target, 300, 0.2, 0))


def test_the_controller_is_told_what_was_really_done():
    log = record(Dial(), lambda target: target, 20, 0.5, 0)
    chosen = _actions_of(lambda _, applied=(-1,): np.array(applied), Runs.of(log))
    assert chosen[[0, 10], 0].tolist() == [-1, -1] and chosen[1:10] == pytest.approx(log.steps.actions[:9])


def test_it_prints_in_plain_words():
    estimate = Estimate(-372.44, (-420.0, -324.91), -1647.0, (1200.0, 1300.0), 200, ("Mind this.",))
    assert " ".join(str(estimate).split()) == (
        "The model would probably do better than the logged controller. Its return over 200 steps is about -372, "
        "likely between -420 and -325. The log's is -1,647. An estimate from a log can be wrong, so watch the "
        "model's first runs. Warning: Mind this."
    )


def test_a_controller_with_a_state_of_its_own_gets_no_interval(evaluator, monkeypatch):
    class Stateful:
        def reset(self):
            pass

        def act(self, target):
            return target + 3

    monkeypatch.setattr("sb3_hodgeflow.offline._estimate.Evaluator", lambda _: evaluator)
    monkeypatch.setattr("sb3_hodgeflow.offline._estimate.Survey", lambda _: None)
    assert estimate_return(lambda target: target + 3, dial_table(300)).verdict == "better"
    estimate = estimate_return(Stateful().act, dial_table(300))
    assert estimate.interval == (-math.inf, math.inf) and "state of its own" in estimate.warnings[0]
