import numpy as np
import pytest

from sb3_hodgeflow.auto.race import Race


def play(race, pay, length=10):
    """Run a race to its end. Returns the step at which each learner dropped out."""
    dropped = {}
    while len(race.running) > 1:
        who = race.start_turn()
        luck = np.random.default_rng(race.seed).normal(0, 100)
        for step in range(length):
            complete = race.record(
                [(pay(who, race.steps) + luck) / length] * race.n_envs, [step == length - 1] * race.n_envs
            )
        if complete:
            dropped |= dict.fromkeys(race.judge(), race.steps)
    return dropped


@pytest.mark.parametrize("n_envs", [1, 3])
def test_shared_episodes_show_a_lead_far_smaller_than_their_luck(n_envs):
    np.random.seed(0)
    race = Race(10_000, n_envs, [0, 1, 2, 3])
    play(race, lambda who, _: [0, 1, 3, 2][who] + np.random.normal(0, 0.3))
    assert race.running == [race.leader] == [2]


def test_a_tie_goes_to_the_favourite():
    race = Race(10_000, 1, [0, 1, 2, 3])
    play(race, lambda who, _: -200)
    assert race.running == [0]


def test_the_favourite_may_come_late():
    np.random.seed(0)
    race = Race(10_000, 1, [0, 1, 2])
    dropped = play(race, lambda who, step: [-50 if step < 3500 else 20, 10, 0][who] + np.random.normal())
    assert race.running == [0] and dropped[2] < 2500 and 6000 <= dropped[1] < 6100


def test_a_turn_counts_each_environments_first_episode_only():
    race = Race(10_000, 2, [0], steps=5000)
    race.start_turn()
    ends = [race.record([1, 10], dones) for dones in ([True, False], [True, False], [False, True])]
    assert ends == [False, False, True] and race.rounds == [{0: [1, 30]}]
