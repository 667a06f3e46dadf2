import random

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import KVWriter, Logger

from sb3_hodgeflow import HFPS, ResidualCallback
from tests.forked import python

NAMES = "td_norm integrable_norm residual_norm residual_norm_unfitted quality effective_weight potential_loss"
TAGS = {f"hodge/{name}" for name in NAMES.split()}
OFF_POLICY = {"learning_starts": 16, "batch_size": 8, "buffer_size": 200, "train_freq": 8}


class Rows(KVWriter):
    def __init__(self):
        self.rows = []

    def write(self, key_values, key_excluded, step=0):
        self.rows.append({key: value for key, value in key_values.items() if key.startswith("hodge/")})


class Flip(gym.Env):
    """Goes from 0 to 1 with reward 2, and back with reward −2: the differential of u(s) = 2 s. It never ends."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.state = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.state = 1 - self.state
        return np.full(1, self.state, np.float32), 4.0 * self.state - 2, False, False, {}


def train(model, steps, callback):
    writer = Rows()
    model.set_logger(Logger(None, [writer]))
    model.learn(steps, callback, log_interval=1)
    return [row for row in writer.rows if row]


def frozen(algorithm, env, value, policy="MlpPolicy", **options):
    """A model whose every value is ``value``, for good."""
    model = algorithm(policy, env, learning_rate=0.0, seed=0, device="cpu", **options)
    for name, parameter in model.policy.named_parameters():
        parameter.data.fill_(value if name.endswith("bias") else 0.0)
    return model


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [(DQN, OFF_POLICY), (SAC, OFF_POLICY), (TD3, OFF_POLICY), (PPO, {"n_steps": 32, "n_epochs": 1}), (A2C, {})],
)
def test_logs_every_tag_and_changes_nothing(algorithm, options):
    def run(callback):
        env = make_vec_env(
            "CartPole-v1" if algorithm is DQN else "Pendulum-v1", 2, env_kwargs={"max_episode_steps": 20}
        )
        model = algorithm("MlpPolicy", env, policy_kwargs={"net_arch": [8]}, seed=0, device="cpu", **options)
        rows = train(model, 128, callback)
        weights = th.nn.utils.parameters_to_vector(model.policy.parameters()).tolist()
        return rows, (weights, np.random.random(), th.rand(1).item(), random.random(), model.action_space.sample())

    rows, watched = run(ResidualCallback())
    assert watched == run(None)[1]
    assert set(rows[-1]) == TAGS
    assert np.isfinite(list(rows[-1].values())).all()


@pytest.mark.parametrize(("algorithm", "options"), [(DQN, {"train_freq": 100}), (A2C, {"n_steps": 550})])
def test_an_integrable_td_error_leaves_no_residual(algorithm, options):
    callback = ResidualCallback(
        learning_rate=0.03, net_arch=[8], potential_steps=3, update_freq=20 if algorithm is DQN else 10
    )
    last = train(frozen(algorithm, Flip(), 0.0, **options), 2100 if algorithm is DQN else 1100, callback)[-1]
    assert last["hodge/td_norm"] == pytest.approx(2)
    assert last["hodge/integrable_norm"] == pytest.approx(2, abs=0.05)
    assert last["hodge/residual_norm"] < 0.05


@pytest.mark.parametrize(("terminates", "td_error"), [(True, 2 - 3), (False, 2 + 0.9 * 3 - 3)])
def test_only_termination_stops_the_bootstrap(terminates, td_error):
    class OneStep(Flip):
        observation_space = spaces.Dict(x=Flip.observation_space)

        def reset(self, **kwargs):
            return {"x": super().reset()[0]}, {}

        def step(self, action):
            return {"x": np.ones(1, np.float32)}, 2.0, terminates, not terminates, {}

    model = frozen(A2C, OneStep(), 3.0, "MultiInputPolicy", gamma=0.9)
    assert train(model, 20, ResidualCallback())[-1]["hodge/td_norm"] == pytest.approx(abs(td_error))


def test_refusals():
    with pytest.raises(ValueError, match="logs the hodge/\\* tags itself"):
        HFPS("MlpPolicy", Flip(), learning_starts=0).learn(8, ResidualCallback())
    with pytest.raises(ValueError, match="differential must be one of"):
        ResidualCallback(differential="curl")


def test_training_with_it_loads_no_analysis_code(tmp_path):
    code = """
import sys
from stable_baselines3 import A2C
analysis = ("scipy", "pandas", "matplotlib", "jinja2", "sb3_hodgeflow.diagnostics._a")
for name in [name for name in sys.modules if name.startswith(analysis)]:
    del sys.modules[name]  # SB3 has loaded some of them, and a second import would leave no trace.
from sb3_hodgeflow.diagnostics import ResidualCallback
A2C("MlpPolicy", "CartPole-v1").learn(20, ResidualCallback())
print([name for name in sys.modules if name.startswith(analysis)])
"""
    assert python("-c", code, cwd=tmp_path).stdout == "[]\n"
