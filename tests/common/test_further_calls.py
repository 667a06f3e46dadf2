"""Several calls of `learn` are one run, and whatever happens between two steps costs none."""

import copy
import pickle

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

from tests.helpers import Counter, Noise, copy_buffer, make, reload

each_family = pytest.mark.parametrize("name", ["HFPS", "R2D2", "HodgeActorCritic"])
also_in_a_race = pytest.mark.parametrize("name", ["HFPS", "R2D2", "HodgeActorCritic", "AutoHFPS"])
each_q_family = pytest.mark.parametrize("name", ["HFPS", "R2D2"])
pytestmark = pytest.mark.filterwarnings("ignore:.*(Monitor|same type|empty replay)")


@each_family
@pytest.mark.parametrize("reset", [True, False])
def test_short_calls_make_the_updates_of_one_long_call(name, reset):
    model = make(name, learning_starts=16, train_freq=4)
    for _ in range(6):
        model.learn(8, reset_num_timesteps=reset)
    assert model._n_updates == (48 - 16) // 4


@each_q_family
def test_exploration_falls_once_over_short_calls(name):
    model, rates = make(name, learning_starts=8, exploration_fraction=0.1, exploration_final_eps=0.0), []
    for _ in range(4):
        rates.append(model.learn(8).exploration_rate)
    assert rates == pytest.approx([2 / 3, 1 / 3, 0, 0])


@each_q_family
@pytest.mark.parametrize("with_buffer", [True, False])
def test_a_loaded_model_takes_no_random_action(name, with_buffer):
    settings = {"exploration_fraction": 0.5, "exploration_final_eps": 0.0, "learning_rate": 0.0, "learning_starts": 12}
    model = make(name, Counter(action_space=spaces.Discrete(9)), **settings).learn(40)
    loaded = reload(model, env := Counter(action_space=spaces.Discrete(9)), **settings)  # As the Zoo's -i does.
    if with_buffer:
        copy_buffer(model, loaded)
    loaded.learn(8)
    controller = model.controller()
    assert env.actions[:5] == [controller(np.float32([0, t])) for t in range(5)]
    assert loaded._n_updates - model._n_updates == 2 * with_buffer


@also_in_a_race
def test_the_step_at_which_a_callback_stops_is_stored(name):
    model = make(name, Counter(100))
    model.learn(50, lambda *_: model.num_timesteps < 7).learn(8, reset_num_timesteps=False)
    assert model.replay_buffer.rewards[: model.replay_buffer.size(), 0].tolist() == list(range(1, 16))


def assert_no_step_joins_episodes(model, n_steps):
    buffer, cells = model.replay_buffer, np.arange(n_steps)
    before, after = buffer.observations[:n_steps, 0], buffer.observations_after(cells)
    assert buffer.size() == n_steps and buffer.rewards[:n_steps, 0].tolist() == pytest.approx(after[:, 1].tolist())
    np.testing.assert_allclose(after - before, [[0, 1]] * n_steps, atol=1e-3)
    assert buffer.dones[: n_steps - 1, 0].tolist() == (np.diff(before[:, 0]) != 0).tolist()


@also_in_a_race
@pytest.mark.parametrize("form", ["plain", "vector", "normalised"])
def test_an_evaluation_on_the_training_environment_joins_no_episodes(name, form):
    env = Counter() if form == "plain" else make_vec_env(Counter)
    env = VecNormalize(env, clip_obs=1e9) if form == "normalised" else env
    model = make(name, env).learn(24, EvalCallback(env, n_eval_episodes=1, eval_freq=7, verbose=0))
    assert_no_step_joins_episodes(model, 24)


def test_nor_does_one_between_two_calls():
    model = make("HFPS", env := Counter()).learn(8)
    evaluate_policy(model, env, 1)
    assert_no_step_joins_episodes(model.learn(8, reset_num_timesteps=False), 16)


def test_an_evaluation_elsewhere_cuts_no_episode_and_a_copy_of_the_environment_is_its_own():
    model = make("HFPS", env := Counter(100)).learn(8, EvalCallback(Counter(), eval_freq=3, verbose=0))
    for twin in (copy.deepcopy(env), pickle.loads(pickle.dumps(env))):
        assert twin.reset()[0].tolist() == [1, 0]
    assert model.learn(8, reset_num_timesteps=False).replay_buffer.rewards[:16, 0].tolist() == list(range(1, 17))


class SeededIn32Bits(Noise):
    def reset(self, *, seed=None, options=None):
        np.random.RandomState(seed)
        return super().reset(seed=seed)


@also_in_a_race
@pytest.mark.parametrize("seed", [2**32 - 1, 2**40])
def test_a_large_seed_works_and_repeats(name, seed):
    first, second = (make(name, make_vec_env(SeededIn32Bits, 2), seed=seed).learn(16) for _ in range(2))
    np.testing.assert_equal(first.replay_buffer.rewards, second.replay_buffer.rewards)
    assert reload(first, make_vec_env(SeededIn32Bits, 2)).learn(16).num_timesteps == 16


@each_family
def test_small_networks_stay_on_the_cpu_unless_a_device_is_named(name, monkeypatch):
    monkeypatch.setattr("stable_baselines3.common.base_class.get_device", lambda device: th.device("meta"))
    monkeypatch.setattr(th.nn.Module, "to", lambda module, *_: module)
    assert make(name, device="auto").device.type == "cpu"
    assert make(name, device="cuda").device.type == "meta"
    assert make(name, device="auto", policy_kwargs={"net_arch": [1024]}).device.type == "meta"
    assert make(name, Noise(spaces.Box(0, 255, (1, 8, 8), np.uint8)), "Cnn", device="auto").device.type == "meta"
