import math

import numpy as np
import pytest
import torch as th
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import FlattenExtractor

from sb3_hodgeflow.recurrent.rescaling import squash, unsquash
from tests.helpers import RECURRENT, Counter, Noise, assert_same, make, record_logs

every = pytest.mark.parametrize("name", RECURRENT)


def test_value_rescaling():
    assert squash(th.tensor([3.0, -8.0, 0.0])).tolist() == pytest.approx([1.003, -2.008, 0])
    values = th.tensor([-5000.0, -3.0, 0.0, 0.01, 120.0])
    assert_same(unsquash(squash(values)), values, rtol=1e-5, atol=1e-6)


def test_the_algorithms_have_their_papers_options():
    names = ["stored_state", "n_steps", "double_q", "value_rescaling", "priority_exponent", "td_clip"]
    found = {}
    for name in RECURRENT:
        model = make(name)
        found[name] = [model.policy.previous_action, model.policy.dueling, *(getattr(model, key) for key in names)]
    assert found == {
        "DRQN": [False, False, False, 1, False, False, 0, 1],
        "ADRQN": [True, False, False, 1, False, False, 0, 1],
        "R2D2": [True, True, True, 5, True, True, 0.9, math.inf],
        "RecurrentHFPS": [True, True, True, 5, True, True, 0.9, 10],
    }


@every
def test_predict_follows_recurrent_ppos_convention(name):
    model, observations = make(name), np.ones((2, 3), dtype=np.float32)
    _, first = model.predict(observations, deterministic=True)
    kept = [part.copy() for part in first]
    _, second = model.predict(observations, first, np.array([True, False]), deterministic=True)
    assert first[0].shape == first[1].shape == (1, 2, 6)
    assert (second[0][0, 0] == first[0][0, 0]).all() and (second[0][0, 1] != first[0][0, 1]).any()
    np.testing.assert_equal(list(first), kept)
    with pytest.raises(ValueError, match="state must have shapes"):
        model.predict(observations[:1], first)


def test_the_state_advances_with_the_random_action():
    model, observations = make("ADRQN"), np.ones((30, 3), dtype=np.float32)
    model.exploration_rate = 1.0
    actions, state = model.predict(observations)
    assert set(actions) == {0, 1, 2} and state[2].flatten().tolist() == (actions + 1).tolist()
    assert (state[0] == model.predict(observations, deterministic=True)[1][0]).all()


def q_values_step_by_step(network, buffer, row, env, start):
    """Q at (row, env) and after it, from single steps that begin with a zero state at `start`."""
    state, previous, values = (th.zeros(2, 1, 6), th.zeros(2, 1, 6)), 0, []
    observations = [*buffer.observations[start : row + 1, env], buffer.observations_after(np.array([row * 2 + env]))[0]]
    for offset, observation in enumerate(observations):
        q_values, state = network(th.tensor(observation)[None], th.tensor([previous]), state)
        previous = int(buffer.actions[start + offset, env, 0]) + 1
        values.append(q_values[0])
    return values[-2:]


def test_the_update_matches_single_steps_from_the_start_of_each_episode():
    """With frozen weights, stored states and burn-in must reproduce the whole history, warm-up included."""
    options = {"learning_rate": 0.0, "n_steps": 1, "burn_in": 3, "gamma": 0.9, "learning_starts": 30}
    model = make("R2D2", make_vec_env(Noise, 2), policy_kwargs={"n_lstm_layers": 2}, **options).learn(80)
    buffer = model.replay_buffer
    batch = buffer.sample_sequences(12)
    buffer.sample_sequences = lambda *_: batch
    assert len(set(batch.burn_in.lengths)) == 3 and len(set(batch.counts)) > 1

    errors = []
    for cell, count in zip(batch.cells, batch.counts, strict=True):
        first, env = divmod(cell, 2)
        for row in range(first, first + count):
            now, after = q_values_step_by_step(model.q_net, buffer, row, env, row - buffer.episode_steps[row, env])
            alive = 1 - buffer.dones[row, env] * (1 - buffer.timeouts[row, env])
            target = squash(float(buffer.rewards[row, env]) + 0.9 * float(alive) * unsquash(after.max()))
            errors.append((target - now[buffer.actions[row, env, 0]]).item())
    record_logs(model)
    model.train(1)
    assert model.logger.name_to_value["train/loss"] == pytest.approx(0.5 * np.mean(np.square(errors)), rel=1e-4)
    # The value output's bias gets −mean(w δ), since it moves every Q alike.
    assert model.q_net.head[-1].bias.grad[0].item() == pytest.approx(-np.mean(batch.weights * errors), abs=1e-5)


class Watching(FlattenExtractor):
    calls = []

    def forward(self, observations):
        self.calls.append((th.is_grad_enabled(), observations))
        return observations


def test_padding_reaches_no_extractor_and_the_burn_in_has_no_gradient():
    model = make("R2D2", policy_kwargs={"features_extractor_class": Watching}, burn_in=2).learn(40)
    batch = model.replay_buffer.sample_sequences(16)
    model.replay_buffer.sample_sequences = lambda *_: batch
    Watching.calls.clear()
    model.train(1)
    burn_in, steps = batch.burn_in.lengths.sum(), batch.steps.lengths.sum()
    seen = [(gradient, len(observations)) for gradient, observations in Watching.calls]
    assert seen == [(False, burn_in), (True, steps), (False, burn_in), (False, steps)]


def test_the_potential_leaves_the_lstm_alone_and_logs_the_same_tags():
    watching = make("RecurrentHFPS", topo_weight=0, td_clip=math.inf).learn(40, log_interval=None)
    assert_same(watching.q_net.state_dict(), make("R2D2").learn(40).q_net.state_dict(), rtol=1e-3, atol=1e-5)
    feedforward = make("HFPS").learn(40, log_interval=None)
    assert set(watching.logger.name_to_value) == set(feedforward.logger.name_to_value)


class Cue(Counter):
    """Shows a cue once, and two steps later pays for naming it. Without memory the mean return is 0.5."""

    def reset(self, **kwargs):
        super().reset(**kwargs)
        self.cue = int(self.np_random.integers(2))
        return np.eye(2, dtype=np.float32)[self.cue], {}

    def step(self, action):
        self.t += 1
        return np.zeros(2, dtype=np.float32), float(self.t == 3 and action == self.cue), self.t == 3, False, {}


@every
def test_it_learns_to_remember(name):
    sizes = {"lstm_hidden_size": 16, "encoder_size": 16, "net_arch": []}
    options = {"train_freq": 1, "learning_rate": 0.02, "batch_size": 32, "gamma": 0.5, "policy_kwargs": sizes}
    model = make(name, make_vec_env(Cue, 4), **options).learn(600)
    state = None
    for observations in (np.eye(2), np.zeros((2, 2)), np.zeros((2, 2))):
        actions, state = model.predict(observations, state, deterministic=True)
    assert actions.tolist() == [0, 1]


def test_initial_time_scales():
    lstm = make("R2D2", policy_kwargs={"lstm_hidden_size": 200}).q_net.lstm
    time_scales = 1 / (1 - th.sigmoid(lstm.bias_hh_l0[200:400]))  # Of the forget gates.
    assert 2 <= time_scales.min() < 2.2 and 29 < time_scales.max() <= 33
