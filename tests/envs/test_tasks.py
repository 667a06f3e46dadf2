import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env
from stable_baselines3.common import env_checker

from sb3_hodgeflow.envs import PointMass

TASKS = {"LunarLander": 4, "Acrobot": 3, "Pendulum": 5, "PointMass": 9, "BipedalWalker": 81}
IDS = [f"hodgeflow/{task}{regime}-v0" for task in TASKS for regime in ("Clean", "Noisy", "Sticky", "Nonmarkov")]
IDS += ["hodgeflow/Heater-v0", "hodgeflow/Inventory-v0"]


def trajectory(env, steps=30):
    """The sum of each observation, and each reward, under fixed actions that include the last one."""
    rows, space = [[float(env.reset(seed=7)[0].sum()), 0.0]], env.action_space
    actions = np.linspace(space.low, space.high, 11) if isinstance(space, gym.spaces.Box) else range(space.n)
    n = len(actions)
    for t in range(steps):
        observation, reward, *_ = env.step(actions[n - 1 if t % 3 == 0 else (t * t + t // 2) % n])
        rows.append([float(observation.sum()), float(reward)])
    return np.array(rows)


@pytest.mark.filterwarnings("ignore:.*different from the unwrapped", "ignore:.*Box observation space")
@pytest.mark.filterwarnings("ignore:.*symmetric and normalized")
@pytest.mark.parametrize("env_id", IDS)
def test_checkers_pass(env_id):
    check_env(gym.make(env_id), skip_render_check=True)
    env_checker.check_env(gym.make(env_id))


@pytest.mark.parametrize("env_id", IDS)
def test_released_ids_keep_their_behaviour(env_id):
    pinned = json.loads((Path(__file__).parent / "trajectories.json").read_text())[env_id]
    env = gym.make(env_id)
    np.testing.assert_allclose(trajectory(env, 20), pinned, atol=2e-3)
    np.testing.assert_allclose(trajectory(gym.make(EnvSpec.from_json(env.spec.to_json())), 20), pinned, atol=2e-3)
    assert str(env).count("TimeLimit") == 1


@pytest.mark.parametrize(
    ("task", "base", "no_op"),
    [
        ("LunarLander", "LunarLander-v3", 0),
        ("Acrobot", "Acrobot-v1", 1),
        ("Pendulum", "Pendulum-v1", np.zeros(1, dtype=np.float32)),
        ("PointMass", "hodgeflow/PointMassClean-v0", 4),
        ("BipedalWalker", "BipedalWalker-v3", np.zeros(4, dtype=np.float32)),
    ],
)
def test_an_initial_hold_is_the_base_tasks_no_op(task, base, no_op):
    ours, theirs = gym.make(f"hodgeflow/{task}Nonmarkov-v0"), gym.make(base)
    assert ours.action_space.n == TASKS[task] + 1
    assert ours.spec.max_episode_steps == theirs.spec.max_episode_steps
    np.testing.assert_equal(ours.reset(seed=1), theirs.reset(seed=1))
    for _ in range(5):
        np.testing.assert_equal(ours.step(TASKS[task]), theirs.step(no_op))


def test_arguments_of_make_reach_the_wrapper_and_the_task():
    env = gym.make("hodgeflow/PendulumNonmarkov-v0", max_hold_steps=5, g=3.0)
    for built in (env, gym.make(EnvSpec.from_json(env.spec.to_json()))):
        assert (built.get_wrapper_attr("max_hold_steps"), built.unwrapped.g) == (5, 3.0)
    with pytest.raises(ValueError, match="use hodgeflow/PendulumNonmarkov-v0"):
        gym.make("hodgeflow/PendulumClean-v0", max_hold_steps=5)


def test_point_mass_by_hand():
    env = PointMass()
    x, y, *velocity = env.reset(seed=0)[0]
    assert velocity == [0, 0] and max(abs(x), abs(y)) <= 1
    env.step(6)
    observation, reward, *_ = env.step(6)  # Force (1, −1) twice: the speed is 0.05, then 0.1.
    assert observation == pytest.approx([x + 0.0075, y - 0.0075, 0.1, -0.1])
    assert reward == pytest.approx(-np.hypot(x + 0.0075, y - 0.0075))
    for action, corner in ((6, [2, -2]), (2, [-2, 2])):
        observations = [env.step(action)[0] for _ in range(100)]
        assert observations[-1].tolist() == [*corner, 0, 0]
        assert all(map(env.observation_space.contains, observations))


def test_point_mass_is_drawn_where_it_is():
    env = PointMass("rgb_array")
    x, y = env.reset(seed=0)[0][:2]
    assert env.render()[int(200 - 100 * y), int(200 + 100 * x)].tolist() == [65, 105, 225]
    check_env(gym.make("hodgeflow/PointMassClean-v0").unwrapped)
