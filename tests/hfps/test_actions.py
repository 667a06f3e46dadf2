"""Box, MultiDiscrete and MultiBinary actions, held exploration, and LayerNorm."""

from itertools import groupby

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.type_aliases import ReplayBufferSamples

from tests.helpers import Counter, Noise, make, record_logs, set_linear

VALVES = spaces.Box(np.float32([0, -3]), np.float32([100, -1]))


@pytest.mark.parametrize(
    ("space", "levels", "expected"),
    [
        (VALVES, 3, [[0, 50, 100], [-3, -2, -1]]),
        (VALVES, [5, 2], [[0, 25, 50, 75, 100], [-3, -1]]),
        (spaces.Box(0.1, 0.7, (1, 1), np.float64), 2, [[0.1, 0.7]]),
        (spaces.Box(np.float32([0, 3]), np.float32([6, 3])), 7, [range(7), [3]]),
        (spaces.Box(np.int32([0, 0]), np.int32([10, 2]), dtype=np.int32), 4, [[0, 3, 7, 10], [0, 1, 2]]),
        (spaces.MultiDiscrete([2, 9], start=[5, -4]), 7, [[5, 6], range(-4, 5)]),
        (spaces.MultiDiscrete([[2, 3], [1, 2]]), 7, [[0, 1], [0, 1, 2], [0], [0, 1]]),
        (spaces.MultiBinary(2), 7, [[0, 1]] * 2),
        (spaces.MultiBinary((2, 2)), 7, [[0, 1]] * 4),
    ],
    ids=str,
)
def test_actions_come_in_the_users_units(space, levels, expected):
    model = make("HFPS", env := Counter(action_space=space), action_levels=levels, memory=1).learn(120)
    assert all(map(space.contains, env.actions))
    assert [sorted(set(column)) for column in np.reshape(env.actions, (120, -1)).T] == list(map(list, expected))
    assert model.q_net.q_net[-1].out_features == sum(map(len, expected))
    for deterministic in (True, False):
        assert space.contains(model.predict(np.zeros(2), deterministic=deterministic)[0])
        assert model.predict(np.zeros((4, 2)), deterministic=deterministic)[0].shape == (4, *space.shape)
    assert space.contains(model.controller()(np.zeros(2)))


@pytest.mark.parametrize(
    ("space", "levels", "message"),
    [
        (spaces.Box(0, np.inf), 7, "finite bounds.*Declare the actuators' limits"),
        (spaces.Box(0, np.finfo(np.float32).max), 7, "bounds.*Declare the actuators' limits"),
        (spaces.Box(1e9, 1e9 + 1, dtype=np.float64), 7, "too close.*RescaleAction"),
        *[(VALVES, levels, "action_levels must be") for levels in (1, 2.5, [], [3, 3, 3], 10**9)],
    ],
)
def test_actions_without_sound_levels_are_refused(space, levels, message):
    with pytest.raises(ValueError, match=message):
        make("HFPS", Noise(action_space=space), action_levels=levels)


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize(
    ("conservatism", "gradient"), [(0, [-2.25, 0, 0, 0, -2.25]), (0.6, [-2.4, 0.15, 0.1, 0.1, -2.45])]
)
def test_the_decoupled_update_by_hand(fused, conservatism, gradient):
    # Q(s, a) = (1 + 2) / 2, and the best of the target is (6 + 10) / 2, so δ = 2 + 0.5 × 8 − 1.5 = 4.5, half to each
    # dimension. The conservative term adds α / 2 × (softmax − the action taken), and each softmax is uniform.
    env, linear = Noise(spaces.Box(-9, 9, (1,)), VALVES), {"net_arch": []}
    model = make("HFPS", env, action_levels=[2, 3], gamma=0.5, potential_steps=0, fused=fused, policy_kwargs=linear)
    set_linear(model.q_net.q_net[0], [[0.0]] * 5, [1.0, 1, 2, 2, 2])
    set_linear(model.q_net_target.q_net[0], [[0.0]] * 5, [4.0, 6, 10, 0, 7])
    batch = ReplayBufferSamples(*(th.tensor([row]) for row in ([0.0], [0.0, -1], [0.0], [0.0], [2.0])))
    model.replay_buffer.sample = lambda *args, **kwargs: batch
    model._conservatism = model._first_conservatism = conservatism
    record_logs(model)
    model.train(1)
    assert model.q_net.q_net[0].bias.grad.tolist() == pytest.approx(gradient)


def test_a_dueling_head_centres_each_dimension():
    model = make("DuelingDQN", Noise(action_space=VALVES), action_levels=[2, 3], policy_kwargs={"net_arch": []})
    set_linear(model.q_net.q_net[0], [[0.0] * 3] * 6, [10.0, 1, 3, 9, 0, 3])
    assert model.q_net(th.ones(1, 3)).tolist() == [[9, 11, 15, 6, 9]]
    assert model.predict(np.ones(3), deterministic=True)[0].tolist() == [100, -3]


def test_the_best_of_millions_of_actions_is_learned():
    class Aim(gym.Wrapper):
        def step(self, action):
            return *self.env.step(action)[:1], -float(np.abs(action - best).sum()), True, False, {}

    best = np.array([0, 60, 30, 10, 50, 20, 40, 60])
    options = {"normalize": True, "learning_rate": "lin_0.02", "batch_size": 64, "buffer_size": 3000, "gamma": 0}
    env = Aim(Noise(spaces.Discrete(1), spaces.Box(0, 60, (8,))))
    model = make("DuelingDQN", env, exploration_final_eps=1, **options).learn(2000)
    assert model.controller()(0).tolist() == pytest.approx(best, abs=10)


def random_runs(length, n_envs=1, steps=300, **options):
    """For each environment and episode, the lengths of the runs of one action."""
    env = make_vec_env(lambda: Counter(length, action_space=spaces.MultiDiscrete([99] * 3)), n_envs)
    make("DoubleDQN", env, gradient_steps=0, exploration_final_eps=1, **options).learn(steps)
    return [[len(list(run)) for _, run in groupby(map(tuple, actions))] for actions in env.get_attr("actions")]


def test_each_environment_holds_random_actions_for_a_zipf_number_of_steps():
    each = random_runs(-1, 3, 3000, exploration_hold=4)
    assert each[0] != each[1]
    runs = np.concatenate(each)
    chances = 6 / np.pi**2 / np.array([1, 4, 9])
    assert (np.bincount(runs)[1:] / len(runs)).tolist() == pytest.approx([*chances, 1 - chances.sum()], abs=0.03)


def test_nothing_is_held_by_default_or_past_the_end_of_an_episode():
    assert set(*random_runs(-1)) == {1}
    (runs,) = random_runs(5, exploration_hold=30)
    assert max(runs) == 5 and set(range(5, 301, 5)) <= set(np.cumsum(runs))


def test_layer_norm_by_hand():
    env = Noise(spaces.Box(-9, 9, (1,)), spaces.Discrete(2))
    model = make("HFPS", env, policy_kwargs={"net_arch": [4], "layer_norm": True})
    set_linear(model.q_net.q_net[0], [[1.0], [1], [3], [7]], [5.0] * 4)  # Mean 3 s + 5, and deviation √6 |s|.
    set_linear(model.q_net.q_net[-1], [[1.0, 1, 0, 0], [0, 0, 1, 1]], [0.0, 0])
    values = model.q_net(th.tensor([[1.0], [9], [-2]])) * 6**0.5
    np.testing.assert_allclose(values.tolist(), [[0, 4], [0, 4], [4, 0]], atol=1e-4)
    assert list(map(model.controller(), [[1], [-2]])) == [1, 0]
    assert th.nn.LayerNorm in map(type, model.policy.potential_net.modules())


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("name", ["HFPS", "DuelingDQN"])
def test_action_degree_fits_a_polynomial_through_each_dimensions_levels(name, fused):
    # The least-squares line through (−1, 0), (0, 3), (1, 6 + 3) has mean 4 and slope 4.5. The second dimension is free.
    options = {"action_levels": [3, 4], "action_degree": [1, None], "policy_kwargs": {"net_arch": []}}
    model = make(name, Noise(spaces.Box(-1, 1, (1,)), VALVES), fused=fused, learning_rate=1e-9, **options).learn(60)
    rows = [7.0] * (name == "DuelingDQN") + [0, 3, 9, 5, 0, 8, 1]
    set_linear(layer := model.q_net.q_net[0], [[2 * row] for row in rows], rows)
    model.train(1)
    expected = [*rows[:-7], -0.5, 4, 8.5, 5, 0, 8, 1]
    assert layer.bias.tolist() == pytest.approx(expected, abs=1e-5) and model.uses_fused == fused
    assert (layer.weight[:, 0] / 2).tolist() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("degree", [0, 1.5, True, "2", [2, 2, 2], [], [[1, 2], [1, 2]]], ids=str)
def test_a_bad_action_degree_is_refused(degree):
    with pytest.raises(ValueError, match="action_degree must be"):
        make("HFPS", Noise(action_space=VALVES), action_degree=degree)
