import numpy as np
import pytest

from sb3_hodgeflow.runtime import Agent, Memory, Moves, Network, NumpyController
from sb3_hodgeflow.runtime.memory import Inputs
from sb3_hodgeflow.runtime.spaces import Actions, Observations

SEEN = Observations({None: (2,)}, [0, 0], [0, 0])


def valve(curve=0.0, direct=True):
    return Moves([[1, -1, 0]], 0.0, [100.0], curve, [0.0], [100.0], (1,), "float32", direct)


def pi(**fields):
    """A move of −4 × the error's change − 0.5 × the error."""
    weights = np.zeros((1, 9), np.float32)
    weights[0, [2, 6]] = -0.005, -0.04
    network = Network([weights], [np.zeros(1, np.float32)], [], False, False)
    return Agent(valve().inputs(SEEN, Memory(1)), network, valve(), **fields)


def test_a_direct_agent_of_moves_is_a_pi_controller():
    controller = NumpyController(pi())
    assert controller([40, 42], applied=[30]) == pytest.approx([31])
    assert controller([41, 42]) == pytest.approx([31 - 4 + 0.5])
    assert controller([41, 42], applied=[80]) == pytest.approx([80.5])
    assert controller([0, 42]) == [100]
    controller.reset()
    assert controller([42, 42]) == [50]


def test_a_batch_starts_where_it_is_told_or_from_the_stored_action():
    agent = pi(start=np.array([[2.0, 0.0, -60.0]]), max_move=np.array([3.0]))
    states, rows = np.zeros((3, agent.state_width)), np.array([[40.0, 40], [40, 40], [45, 95]])
    assert agent.step(states, rows, np.array([[np.nan], [70], [np.nan]])).tolist() == [[20], [70], [33]]
    states[1] = 0
    assert agent.step(states, rows).tolist() == [[20], [20], [36]]


def test_the_memory_holds_the_move_that_was_really_applied():
    agent = pi()
    states, rows = np.zeros((1, agent.state_width)), np.array([[40.0, 42]])
    agent.step(states, rows, np.array([[30.0]]))
    assert states[0, 1:].tolist() == [40, 42, -2, 30, 0, 0, 0, 0, 0, 31]
    agent.step(states, rows, np.array([[55.0]]))
    assert states[0, 1:].tolist() == [40, 42, -2, 55, 0, 0, 0, 25, 0.25, 56]


def test_curved_moves_are_fine_near_zero():
    moves, levels = valve(300.0, direct=False), np.array([[-1.0], [0.0], [0.5]])
    assert moves.move(levels).ravel() == pytest.approx([-100, 0, 4.0757], abs=1e-4)
    assert moves.level(moves.move(levels)) == pytest.approx(levels)


def test_an_agent_of_levels_eases_in_from_the_applied_action():
    inputs = Inputs(SEEN, Actions([0], [100], [3], True, (1,), "float32"), Memory())
    network = Network([np.zeros((3, 2), np.float32)], [np.float32([0, 0, 1])], [], False, False)
    controller = NumpyController(Agent(inputs, network))
    actions = [controller([1, 2], applied)[0] for applied in [[36]] + [None] * 8]
    assert actions[:3] == [44, 58, 73.75] and actions[6] < 100 and actions[7:] == [100, 100]
    controller.reset()
    assert controller([1, 2]) == 100


def test_an_agent_of_levels_takes_over_a_plant_at_rest_and_obeys_max_move():
    inputs = Inputs(SEEN, Actions([0], [100], [3], True, (1,), "float32"), Memory(1, (8,)))
    network = Network([np.zeros((3, 8), np.float32)], [np.float32([0, 0, 1])], [], False, False)
    agent, rows = Agent(inputs, network, max_move=np.array([0.1])), np.array([[1.0, 2], [1, 2]])
    states = np.zeros((2, agent.state_width))
    last = agent.step(states, rows, np.array([[75], [np.nan]]))
    assert last.ravel() == pytest.approx([75.1, 100])
    assert states[:, 1:-1].tolist() == [[1, 2, 0, 0, 0.5, 0, 0, 0.5], [1, 2, 0, 0, 0, 0, 0, 0]]
    for _ in range(50):
        last, before = agent.step(states, rows), last
        assert 0.0999 < float(last[0, 0]) - float(before[0, 0]) <= 0.1
