from copy import deepcopy
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from scipy import stats
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_hodgeflow import HodgeActorCritic
from sb3_hodgeflow.actor_critic import MlpPolicy
from sb3_hodgeflow.actor_critic.distributions import ClippedGaussian

FIXTURES = Path(__file__).parent / "fixtures"
PURE = {"topo_weight": 1, "gate_power": 0, "max_rescale": 1}


class Choice(gym.Env):
    """One step, whose reward is best for an action of 1. The next state shows the reward if ``visible``."""

    observation_space = spaces.Box(-9, 9, (1,))

    def __init__(self, action_space, visible=True):
        self.action_space, self.visible = action_space, visible

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        assert action in self.action_space
        reward = -float(np.abs(action - 1).mean())
        return np.full(1, reward * self.visible, np.float32), reward, True, False, {}


def make(env, **kwargs):
    settings = {"learning_starts": 32, "batch_size": 32, "policy_kwargs": {"net_arch": [8]}, "seed": 0}
    model = HodgeActorCritic("MlpPolicy", env, **settings | kwargs)
    model.set_logger(Logger(None, []))
    return model


def weights(module):
    return th.nn.utils.parameters_to_vector(module.parameters()).detach()


def test_one_update_is_algorithm_1():
    rate, gamma = 0.01, 0.9
    policy_kwargs = {"net_arch": [4], "optimizer_class": th.optim.SGD}
    model = make(
        "CartPole-v1",
        **{"learning_rate": rate, "actor_learning_rate": 2 * rate, "potential_learning_rate": 3 * rate},
        **{"ent_coef": 0, "importance_clip": None, "normalize_advantage": False, **PURE},
        **{"gamma": gamma, "learning_starts": 64, "max_grad_norm": 1e9, "policy_kwargs": policy_kwargs},
    ).learn(64)
    policy = deepcopy(model.policy)
    np.random.seed(1)
    batch = model.replay_buffer.sample_with_log_probs(32)[0]
    np.random.seed(1)
    model.train(1)

    def ascend(network, objective, step):
        gradients = th.autograd.grad(objective.mean(), list(network.parameters()))
        for parameter, gradient in zip(network.parameters(), gradients, strict=True):
            parameter.data += step * gradient

    here, there, value, potential = batch.observations, batch.next_observations, policy.value_net, policy.potential_net
    delta = (batch.rewards + gamma * (1 - batch.dones) * value(there) - value(here)).detach()
    ascend(potential, -((delta - (potential(there) - gamma * potential(here))) ** 2), 3 * rate)
    projected = (potential(there) - gamma * potential(here)).detach()
    ascend(value, projected * value(here), rate)
    ascend(policy.actor, projected * policy.actor(here).log_softmax(1).gather(1, batch.actions), 2 * rate)
    assert weights(model.policy).numpy() == pytest.approx(weights(policy).numpy(), abs=1e-7)


@pytest.mark.parametrize(
    ("space", "settings"),
    [(spaces.Discrete(4, start=-1), {}), (spaces.Discrete(4, start=-1), PURE), (spaces.Box(-0.3, 1.7, (2, 1)), {})],
)
def test_it_finds_the_best_action(space, settings):
    model = make(Choice(space), learning_rate=0.03, actor_learning_rate=0.01, train_freq=4, **settings).learn(500)
    action = model.predict(np.ones(1), deterministic=True)[0]
    assert action in space
    assert action == pytest.approx(1, abs=0.2)


def test_the_pure_projection_is_blind_to_a_reward_that_the_next_state_does_not_show():
    def chance_of_best(**settings):
        env = Choice(spaces.Discrete(2), visible=False)
        model = make(env, actor_learning_rate=0.01, train_freq=4, ent_coef=0.1, **settings).learn(300)
        return model.policy.actor(th.ones(1, 1)).softmax(1)[0, 1].item()

    assert chance_of_best(**PURE) == pytest.approx(0.5, abs=0.1)
    assert chance_of_best() > 0.9


def test_the_clipped_gaussian_gives_a_bound_the_whole_tail():
    distribution = ClippedGaussian(spaces.Box(-1, 1, (1,)), np.log(0.5))
    outputs, normal = th.full((3, 1), np.arctanh(0.4)), stats.norm(0.4, 0.5)
    log_probs = distribution.log_prob(outputs, th.tensor([[-1.0], [0.2], [1.0]]))
    assert log_probs.tolist() == pytest.approx([normal.logcdf(-1), normal.logpdf(0.2), normal.logsf(1)], rel=1e-5)
    assert distribution.entropy(outputs).item() == pytest.approx(normal.entropy())


@pytest.mark.parametrize("settings", [{}, {"n_steps": 3, "optimize_memory_usage": True}])
def test_each_sample_comes_with_the_probability_of_its_own_action(settings):
    env = DummyVecEnv([lambda: gym.make("Pendulum-v1")] * 3)
    model = make(env, buffer_size=60, gradient_steps=0, **settings).learn(100)
    batch, stored = model.replay_buffer.sample_with_log_probs(200)
    actor = model.policy.actor
    assert stored.tolist() == pytest.approx(
        actor.distribution.log_prob(actor(batch.observations), batch.actions).tolist(), abs=1e-5
    )


@pytest.mark.parametrize(
    ("behaviour", "clip", "expected"), [(1.0, 2, 0.5), (0.1, 2, 2), (0.1, None, 1), (np.nan, 2, 1)]
)
def test_importance_weights(behaviour, clip, expected):
    model = make("CartPole-v1", importance_clip=clip).learn(32)  # Its two actions are equally likely.
    model.replay_buffer.log_probs[:] = np.log(behaviour)
    model.train(1)
    assert model.logger.name_to_value["train/importance_weight"] == pytest.approx(expected, abs=0.01)


def test_another_buffer_trains_without_importance_weights_and_says_so():
    with pytest.warns(UserWarning, match="no importance weights"):
        model = make("CartPole-v1", replay_buffer_class=ReplayBuffer).learn(32)
    model.train(1)
    assert model.logger.name_to_value["train/importance_weight"] == 1


def test_all_three_networks_and_optimisers_are_saved(tmp_path):
    model = make("Pendulum-v1", actor_learning_rate="lin_1e-3").learn(64)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    model.policy.save(tmp_path / "policy")
    loaded = HodgeActorCritic.load(tmp_path / "model", "Pendulum-v1", buffer_size=100)
    loaded.load_replay_buffer(tmp_path / "buffer")
    assert th.equal(weights(MlpPolicy.load(tmp_path / "policy")), weights(model.policy))
    loaded.set_logger(model.logger)
    for twin in (model, loaded):
        twin._current_progress_remaining = 0.5
        np.random.seed(0)
        twin.train(2)
    assert th.equal(weights(loaded.policy), weights(model.policy))


def test_format_1_still_loads():
    model = HodgeActorCritic.load(FIXTURES / "model_v1.zip", "Pendulum-v1")
    model.load_replay_buffer(FIXTURES / "buffer_v1.pkl")
    assert model.predict(np.array([1.0, 0.0, 0.5]), deterministic=True)[0] == pytest.approx([-0.18297], abs=1e-5)
    assert model.replay_buffer.size() == 48
    assert np.isfinite(model.replay_buffer.log_probs).all()
    assert model.learn(16, reset_num_timesteps=False)._n_updates == 4


@pytest.mark.parametrize(
    "settings",
    [{"ent_coef": -1}, {"importance_clip": 0}, {"actor_learning_rate": "fast"}, {"topo_weight": 2}, {"td_clip": 0}],
)
def test_an_argument_out_of_range_is_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        make("CartPole-v1", **settings)


@pytest.mark.parametrize("space", [spaces.Box(-np.inf, np.inf), spaces.Box(0, 3, dtype=int), spaces.MultiBinary(2)])
def test_other_action_spaces_are_refused(space):
    with pytest.raises((ValueError, AssertionError), match=r"ActionGrid|finite bounds"):
        make(Choice(space))
