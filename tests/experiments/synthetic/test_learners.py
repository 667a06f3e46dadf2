import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit, TransformAction, TransformObservation, TransformReward

from sb3_hodgeflow.envs.ring import RingEnv
from sb3_hodgeflow.experiments.synthetic import LinearHFPS, LinearTD, TabularHFPS, TabularQLearning
from sb3_hodgeflow.experiments.synthetic.studies import fixed_points
from sb3_hodgeflow.hodge import FiniteMDP


def ring(**kwargs):
    return TimeLimit(RingEnv(**kwargs), 50)


def test_a_q_learning_update_by_hand():
    agent = TabularQLearning(ring(n_states=3), gamma=0.5, learning_rate=1.0)
    agent.q[1] = [4, 2]
    agent.update([0, 2], [0, 1], [1.0, 1.0], [1, 1], terminated=[False, True])
    assert agent.q.tolist() == [[1.5, 0], [4, 2], [0, 0.5]]


@pytest.mark.parametrize(
    ("differential", "potential", "du"),
    [("de_rham", [-0.5, 1], 1.25), ("plain", [-1, 1], 2), ("bellman", [-1, 0.5], 1.25)],
)
def test_an_hfps_update_by_hand(differential, potential, du):
    # δ = 2, so the potential moves by 2 × 0.25 × 2 times the gradient of du. Then the value moves by +0.1 du.
    settings = {"gamma": 0.5, "learning_rate": 0.1, "potential_learning_rate": 0.25, "differential": differential}
    tabular, linear = TabularHFPS(ring(n_states=3), **settings), LinearHFPS(np.eye(3), **settings)
    tabular.update([0], [1], [2.0], [1])
    linear.update([0], [2.0], [1])
    assert tabular.potential.tolist() == linear.potential.tolist() == [*potential, 0]
    assert tabular.q.ravel() == pytest.approx([0, 0.1 * du, 0, 0, 0, 0])
    assert linear.value == pytest.approx([0.1 * du, 0, 0])


@pytest.mark.parametrize(("learner", "settings"), [(TabularQLearning, {}), (TabularHFPS, {"topo_weight": 0.5})])
def test_q_learning_and_gated_hfps_reach_the_optimal_values(learner, settings):
    env = ring(n_states=4, perturbation=0.1)
    model, optimal = env.unwrapped, np.zeros((4, 2))
    for _ in range(60):
        optimal = model.rewards + 0.5 * optimal.max(1)[model.next_states]
    agent = learner(env, gamma=0.5, seed=0, **settings).learn(1e3)
    assert agent.q == pytest.approx(optimal, abs=1e-4)
    assert [agent.predict(state) for state in range(4)] == optimal.argmax(1).tolist()


def test_the_offset_recovers_the_rings_own_potential():
    env = ring()
    agent = TabularHFPS(env, learning_rate=0, exploration_final_eps=1, fit_offset=True, seed=0).learn(1500)
    assert agent.potential == pytest.approx(env.unwrapped.potential, abs=1e-7)


def test_learning_again_keeps_the_buffer_and_the_schedule():
    first, second = (TabularHFPS(ring(), seed=1).learn(100).learn(50) for _ in range(2))
    assert np.array_equal(first.q, second.q)
    assert (first.visits().sum(), first.exploration_rate) == (150, pytest.approx(0.05))


def test_spaces_that_do_not_start_at_zero():
    env = TransformObservation(ring(), lambda state: state - 5, gym.spaces.Discrete(10, start=-5))
    env = TransformAction(env, lambda action: action - 3, gym.spaces.Discrete(2, start=3))
    shifted, plain = (TabularQLearning(task, seed=0).learn(100) for task in (env, ring()))
    assert np.array_equal(shifted.q, plain.q)
    assert shifted.predict(-5) == plain.predict(0) + 3


@pytest.mark.parametrize(("name", "learner"), [("td", LinearTD), ("hfps", LinearHFPS)])
def test_linear_learners_reach_their_fixed_points(name, learner):
    # Each state is entered as often as it is left, so the ten transitions have equal occupancy.
    rng = np.random.default_rng(0)
    next_states = (np.arange(5)[:, None] + [1, 2]) % 5
    rewards, features = rng.normal(size=(5, 2)), np.linalg.qr(rng.normal(size=(5, 3)))[0]
    points = fixed_points(FiniteMDP(np.eye(5)[next_states], rewards, gamma=0.5), features)
    agent = learner(features, gamma=0.5, learning_rate=1.0)
    for _ in range(500):
        agent.update(np.arange(5).repeat(2), rewards.ravel(), next_states.ravel())
    assert agent.weights == pytest.approx(points[name])
    assert points["td"] != pytest.approx(points["hfps"], abs=0.01)


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="needs Discrete observations"):
        TabularQLearning(gym.make("CartPole-v1"))
    with pytest.raises(ValueError, match="actions must be below 2, got 2"):
        TabularQLearning(ring()).update([0], [2], [0.0], [1])
    with pytest.raises(ValueError, match="reward at step 1 is not finite"):
        TabularQLearning(TransformReward(ring(), lambda _: np.nan)).learn(1)
    with pytest.raises(ValueError, match="diverged: lower potential_learning_rate"):
        TabularHFPS(ring(), potential_learning_rate=1e3, learning_rate=0, seed=0).learn(500)
    with pytest.raises(ValueError, match="next_states must be below 2"):
        LinearTD(np.eye(2)).update([0], [0.0], [2])
