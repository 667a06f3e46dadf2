import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3.common.logger import Logger

from sb3_hodgeflow import HFPS, decompose
from sb3_hodgeflow.hodge.differentials import DIFFERENTIALS


@pytest.mark.parametrize("differential", DIFFERENTIALS)
def test_the_potential_network_approaches_the_exact_solution(differential):
    rng = np.random.default_rng(0)
    (states, next_states), actions = rng.integers(10, size=(2, 60)), rng.integers(2, size=60)
    rewards, terminated = rng.normal(size=60) + np.sin(next_states), rng.random(60) < 0.2
    model = HFPS(
        "MlpPolicy",
        gym.make("hodgeflow/RingIntegrable-v0"),
        learning_rate=0.0,
        potential_learning_rate="lin_2e-2",
        gamma=0.7,
        differential=differential,
        policy_kwargs={"net_arch": [32]},
        seed=0,
    )
    model.set_logger(Logger(None, []))
    for parameter in [*model.policy.q_net.parameters(), *model.policy.q_net_target.parameters()]:
        parameter.data.zero_()  # The TD error is then the reward, for good.
    for row in zip(states, next_states, actions, rewards, terminated, strict=True):
        model.replay_buffer.add(*(np.array([item]) for item in row), [{}])

    for remaining in (1.0, 0.3, 0.1, 0.02):
        model._current_progress_remaining = remaining
        model.train(100, 1024)

    exact = decompose(states, next_states, rewards, gamma=0.7, terminated=terminated, differential=differential)
    learned = model.policy.potential_net(th.arange(10)).detach().numpy().ravel()
    learned -= learned.mean() if differential == "plain" else 0.0
    assert np.linalg.norm(learned - exact.potential) < 0.05 * np.linalg.norm(exact.potential)
