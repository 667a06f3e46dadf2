import math

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec

from sb3_hodgeflow.wrappers import (
    ActionGrid,
    DelayedReward,
    HoldLastAction,
    NoisyObservation,
    ObservationHistory,
    StickyObservation,
)
from tests.helpers import Counter, Noise

MIXED = spaces.Dict(
    a=spaces.Box(-1, 1, (2,), np.float64), b=spaces.Discrete(3, start=1), c=spaces.MultiDiscrete([2, 3])
)
OBSERVATION_WRAPPERS = [
    lambda env: NoisyObservation(env, 0.5),
    lambda env: StickyObservation(env, 0.5),
    lambda env: ObservationHistory(env, 2, rewards=True),
]


def run(env, actions, seed=0):
    return [env.reset(seed=seed)[0]] + [env.step(action)[0] for action in actions]


@pytest.mark.parametrize(
    ("options", "executed"),
    [
        ({}, [-1, 1, 1, 1, 1, 0, 0]),
        ({"default_action": 0, "max_hold_steps": 1}, [0, 1, 1, 0, 0, 0, 0]),
        ({"max_hold_steps": 0}, [-1, 1, -1, -1, -1, 0, -1]),
    ],
)
def test_hold(options, executed):
    inner = Counter(99, action_space=spaces.Discrete(3, start=-1))
    env = HoldLastAction(inner, **options)
    assert env.action_space == spaces.Discrete(4, start=-1)
    for _ in range(2):  # The second episode must not remember the first.
        run(env, [2, 1, 2, 2, 2, 0, 2])
    assert inner.actions == executed * 2


@pytest.mark.parametrize(
    ("space", "levels", "grid"),
    [
        (spaces.Box(np.float32([0, -1]), np.float32([1, 1])), [2, 3], [[x, y] for x in (0, 1) for y in (-1, 0, 1)]),
        (spaces.Box(0, 1, (1, 1), np.int64), 10**12, [[[0]], [[1]]]),
        (spaces.MultiDiscrete([2, 3], start=[1, -1]), 2, [[x, y] for x in (1, 2) for y in (-1, 0, 1)]),
        (spaces.MultiBinary(2), None, [[0, 0], [0, 1], [1, 0], [1, 1]]),
    ],
)
def test_action_grid(space, levels, grid):
    env = ActionGrid(Counter(action_space=space), levels)
    actions = [env.action(index) for index in range(env.action_space.n)]
    assert [action.tolist() for action in actions] == grid
    assert all(map(space.contains, actions))


@pytest.mark.parametrize("terminate", [False, True])
@pytest.mark.parametrize(("period", "paid"), [(1, [1, 2, 3, 4, 5]), (2, [0, 3, 0, 7, 5]), (9, [0, 0, 0, 0, 15])])
def test_delayed_reward(period, paid, terminate):
    env = DelayedReward(Counter(5, terminate), period)
    run(env, [0] * 3)  # An abandoned episode leaves no debt.
    env.reset()
    assert [env.step(0)[1] for _ in range(5)] == paid


def test_noisy_shows_the_previous_true_observation():
    shown = np.array(run(NoisyObservation(Counter(9999)), [0] * 4000))[:, 1]
    lag = np.arange(4001) - shown
    assert set(lag) == {0, 1} and lag.mean() == pytest.approx(0.1, abs=0.015)


def test_gaussian_noise():
    shown = np.array(run(NoisyObservation(Counter(9999), 0, noise_std=0.5), [0] * 2000))
    assert (shown[:, 1] - np.arange(2001)).std() == pytest.approx(0.5, rel=0.05)
    env = NoisyObservation(Noise(MIXED), noise_std=5)
    assert all(map(MIXED.contains, run(env, [0] * 20)))


def test_sticky_components_keep_their_last_shown_value_independently():
    shown = np.array(run(StickyObservation(Noise()), [0] * 4000))
    kept = shown[1:] == shown[:-1]
    assert kept.mean() == pytest.approx(0.25, abs=0.015)
    assert (kept[:, 0] & kept[:, 1]).mean() == pytest.approx(0.25**2, abs=0.012)
    assert (kept[1:, 0] & kept[:-1, 0]).mean() == pytest.approx(0.25**2, abs=0.012)


def test_history_by_hand():
    env = ObservationHistory(Counter(), 2, rewards=True, scale=0.5)
    start, first, second, third = run(env, [1, 0, 0])
    change = math.asinh(2)
    blocks = [[0, change, *action, math.asinh(t + 1)] for t, action in enumerate([[0, 1], [1, 0], [1, 0]])]
    assert start.tolist() == [0] * 12
    assert first == pytest.approx([0, 1, *blocks[0], 0, 0, 0, 0, 0])
    assert second == pytest.approx([0, 2, *blocks[1], *blocks[0]])
    assert third == pytest.approx([0, 3, *blocks[2], *blocks[1]])
    assert env.reset()[0].tolist() == [1] + [0] * 11


def test_history_of_discrete_observations_and_continuous_actions():
    actions = spaces.Box(np.float32([0, -np.inf]), np.float32([10, np.inf]))
    env = ObservationHistory(Noise(spaces.Discrete(3, start=5), actions), 1)
    start, after = run(env, [np.float32([7.5, 100])])
    assert start.sum() == after[:3].sum() == 1
    assert after[3:] == pytest.approx([*start[:3], 0.5, math.asinh(100)])


class Reusing(Counter):
    """Changes its one observation array in place."""

    def observe(self):
        self.array = getattr(self, "array", np.zeros(2, dtype=np.float32))
        self.array[:] = self.episode, self.t
        return self.array


@pytest.mark.parametrize("wrap", OBSERVATION_WRAPPERS)
def test_observations_are_never_shared(wrap):
    expected, env = run(wrap(Counter(99)), [0] * 20), wrap(Reusing(99))
    np.testing.assert_equal(run(env, [0] * 20), expected)
    env = wrap(Counter(99))
    env.reset(seed=0)[0][:] = -7
    for wanted in expected[1:]:
        observation = env.step(0)[0]
        assert observation.tolist() == wanted.tolist()
        observation[:] = -7


@pytest.mark.parametrize("wrap", OBSERVATION_WRAPPERS)
@pytest.mark.parametrize("space", [MIXED, *MIXED.values(), spaces.Tuple([spaces.MultiBinary(2), spaces.Discrete(2)])])
def test_observations_lie_in_the_space_and_follow_the_seed(wrap, space):
    env = wrap(Noise(space))
    observations = run(env, [1] * 20)
    assert all(map(env.observation_space.contains, observations))
    np.testing.assert_equal(run(env, [1] * 20), observations)


@pytest.mark.parametrize("wrap", OBSERVATION_WRAPPERS[:2])
def test_randomness_is_the_wrappers_own(wrap):
    plain, wrapped = Noise(), wrap(Noise())
    for env in (plain, wrapped):
        run(env, [0] * 20)
    assert plain.np_random.random() == wrapped.unwrapped.np_random.random()
    twice = wrap(wrap(Counter()))
    twice.reset(seed=3)
    assert len({twice._generator.random(), twice.env._generator.random(), twice.np_random.random()}) == 3
    assert all(observation[0] == 1 for observation in run(twice, [0] * 4))


def test_arguments_survive_a_json_round_trip():
    env = ActionGrid(gym.make("Pendulum-v1"), np.array([3]))
    env = HoldLastAction(env, max_hold_steps=np.int64(2), default_action=np.int64(1))
    env = StickyObservation(NoisyObservation(env, 0.3, np.float32(0.5)), 0.4)
    env = ObservationHistory(DelayedReward(env, np.int64(4)), 2.0, rewards=True, scale=0.1)
    rebuilt = gym.make(EnvSpec.from_json(env.spec.to_json()))
    actions = [3, 2, 3, 3, 3, 0] * 3
    np.testing.assert_equal(run(rebuilt, actions), run(env, actions))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: HoldLastAction(Noise(action_space=spaces.Box(0, 1))), "ActionGrid"),
        (lambda: HoldLastAction(Noise(), default_action=3), "default_action .* got 3"),
        (lambda: HoldLastAction(Noise(), max_hold_steps=-1), "max_hold_steps .* got -1"),
        (lambda: HoldLastAction(Noise()).step(4), "got 4"),
        (lambda: NoisyObservation(Noise(), 1.5), "alias_probability .* got 1.5"),
        (lambda: NoisyObservation(Noise(spaces.Discrete(2)), noise_std=1), "floating-point"),
        (lambda: StickyObservation(Noise(), -1), "probability .* got -1"),
        (lambda: ActionGrid(Noise(), 3), "got Discrete"),
        (lambda: ActionGrid(Noise(action_space=spaces.Box(0, 1)), 1), "levels .* got 1"),
        (lambda: ActionGrid(Noise(action_space=spaces.Box(0, 1)), [2, 2]), "one number"),
        (lambda: ActionGrid(Noise(action_space=spaces.Box(0, np.inf)), 3), "finite bounds"),
        (lambda: ActionGrid(Noise(action_space=spaces.Box(0, 1, (17,))), 3), "129,140,163 actions"),
        (lambda: ActionGrid(Noise(action_space=spaces.Box(0, 1)), 10**12), "1,000,000,000,000 actions"),
        (lambda: ActionGrid(Noise(action_space=spaces.MultiDiscrete([10**12]))), "1,000,000,000,000 actions"),
        (lambda: ActionGrid(Noise(action_space=spaces.MultiBinary(20_000))), "limit is 1,000,000"),
        (lambda: ObservationHistory(Noise(), 10**12), "limit of 10,000,000"),
        (lambda: ObservationHistory(Noise(spaces.Discrete(10**12)), 1), "limit of 10,000,000"),
        (lambda: DelayedReward(Noise(), 0), "period .* got 0"),
        (lambda: ObservationHistory(Noise(), -1), "length .* got -1"),
        (lambda: ObservationHistory(Noise(spaces.Box(0, 255, (8, 8, 3), np.uint8)), 1), "VecFrameStack"),
    ],
)
def test_errors(build, message):
    with pytest.raises(ValueError, match=message):
        build()
