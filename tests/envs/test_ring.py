import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from sb3_hodgeflow import decompose
from sb3_hodgeflow.envs.ring import RingEnv

IDS = "hodgeflow/RingIntegrable-v0", "hodgeflow/RingNonintegrable-v0"


@pytest.mark.parametrize(("env_id", "expected"), [(IDS[0], 0.0), (IDS[1], 0.1 / np.sqrt(40))])
def test_the_residual_of_the_reward(env_id, expected):
    env = gym.make(env_id)
    check_env(env.unwrapped)
    state, edges = env.reset(seed=0)[0], {}
    for action in [0] * 10 + [1] * 10:
        next_state, reward, *_ = env.step(action)
        edges[state, next_state], state = reward, next_state
    assert len(edges) == 20
    assert decompose(*zip(*edges, strict=True), list(edges.values())).residual_norm == pytest.approx(
        expected, abs=1e-12
    )


@pytest.mark.parametrize(("env_id", "bonus"), [(IDS[0], 0.0), (IDS[1], 0.1)])
def test_a_pinned_episode(env_id, bonus):
    env = gym.make(env_id)
    assert env.reset(seed=0)[0] == 8
    steps = [env.step(action) for action in [0, 0, 0] + [1] * 47]
    assert [step[0] for step in steps[:5]] == [9, 0, 1, 0, 9]
    assert [step[1] for step in steps[:4]] == pytest.approx([0.7838, -0.5875, -0.7316 + bonus, 0.7297], abs=1e-4)
    assert [step[2:4] for step in steps] == [(False, False)] * 49 + [(False, True)]


def test_render():
    env = RingEnv(3, render_mode="ansi")
    env.step(0)
    assert env.render() == "0 [1] 2"


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="n_states must be a whole number of at least 3"):
        RingEnv(2)
    with pytest.raises(ValueError, match="perturbation"):
        RingEnv(perturbation=np.inf)
    with pytest.raises(ValueError, match="action must be one of 0, 1, got -1"):
        RingEnv().step(-1)
