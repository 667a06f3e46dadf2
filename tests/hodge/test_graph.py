import doctest
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sb3_hodgeflow.hodge import FiniteMDP, TransitionGraph
from sb3_hodgeflow.hodge import graph as graph_module
from sb3_hodgeflow.hodge.differentials import DIFFERENTIALS


def test_the_docstring_example():
    assert doctest.testmod(graph_module) == (0, 2)


def test_operators_by_hand():
    graph = TransitionGraph([0, 1], [1, 0], weights=[3, 1], gamma=0.5)
    assert graph.d.toarray().tolist() == [[-0.5, 1], [1, -0.5]]
    assert graph.state_weights == pytest.approx([0.75, 0.25])
    assert graph.adjoint.toarray() == pytest.approx(np.array([[-0.5, 1 / 3], [3, -0.5]]))
    assert graph.laplacian.toarray() == pytest.approx(np.array([[7 / 12, -2 / 3], [-2, 3.25]]))
    assert graph.norm([2, 0]) == graph.state_norm([2, 0]) == pytest.approx(np.sqrt(3))


def test_a_used_graph_can_be_sent_to_another_process():
    graph = TransitionGraph([0, 1], [1, 0], differential="plain")
    graph.decompose([1, 0])
    assert pickle.loads(pickle.dumps(graph)).decompose([3, 1]).residual == pytest.approx([2, 2])


def test_mean_field_by_hand():
    graph = TransitionGraph([0, 0, 2], [1, 2, 0], weights=[1, 3, 1])
    assert graph.mean_field([4, 8, -1]) == pytest.approx([7, 0, -1])


def test_a_state_seen_only_as_the_next_one_needs_a_weight_for_the_adjoint():
    with pytest.raises(ValueError, match=r"no adjoint.*state 1.*state_weights"):
        TransitionGraph([0], [1]).topological_constant()
    graph = TransitionGraph([0], [1], differential="plain", state_weights=[1, 1])
    assert graph.adjoint.toarray().tolist() == [[-2], [2]]
    assert graph.topological_constant() == pytest.approx(0.5)


@pytest.mark.parametrize("n_states", [3, 10, 600])
def test_topological_constant_of_a_cycle(n_states):
    states = np.arange(n_states)
    plain, de_rham = (TransitionGraph(states, np.roll(states, -1), differential=kind) for kind in ("plain", "de_rham"))
    assert plain.topological_constant() == pytest.approx(1 / (2 * np.sin(np.pi / n_states)))
    assert de_rham.topological_constant() == pytest.approx(1 / (1 - 0.99))


def test_topological_constant_of_a_self_loop():
    assert TransitionGraph([1], [1], gamma=0.75).topological_constant() == pytest.approx(4)
    assert TransitionGraph([1], [1], differential="plain").topological_constant() == 0


@given(st.integers(0, 2**32), st.sampled_from(DIFFERENTIALS))
def test_topological_constant_and_canonical_potential_equal_the_pseudo_inverse(seed, differential):
    rng = np.random.default_rng(seed)
    edges, values = rng.integers(9, size=(2, 8)), rng.normal(size=8)
    graph = TransitionGraph(
        *edges, weights=rng.random(8), gamma=0.8, differential=differential, n_states=9, state_weights=rng.random(9)
    )
    rows, columns = np.sqrt(graph.weights), np.sqrt(graph.state_weights)
    inverse = np.linalg.pinv(rows[:, None] * graph.d.toarray() / columns, 1e-12)
    assert graph.topological_constant() == pytest.approx(np.linalg.norm(inverse, 2))
    assert graph.canonical(graph.decompose(values).potential) == pytest.approx(inverse @ (rows * values) / columns)


@pytest.mark.parametrize("size", [3, 40_000])
def test_projection_onto_dependent_features(size):
    rng = np.random.default_rng(0)
    (states, next_states), values, weights = rng.integers(20, size=(2, size)), rng.normal(size=size), rng.random(size)
    features = rng.normal(size=(20, 4)) @ rng.normal(size=(4, 6))
    design = features[next_states] - 0.99 * features[states]
    expected = np.linalg.lstsq(np.sqrt(weights)[:, None] * design, np.sqrt(weights) * values, rcond=1e-10)[0]

    parts = TransitionGraph(states, next_states, weights=weights, n_states=20).project(values, features)

    assert parts.coefficients == pytest.approx(expected)
    assert parts.potential == pytest.approx(features @ expected)
    assert parts.residual == pytest.approx(values - design @ expected, abs=1e-9)


def test_a_two_state_mdp_by_hand():
    # Action 0 stays and action 1 moves to state 1, which pays 1 a step. State 2 is never reached.
    transitions = np.eye(3)[[[0, 1], [1, 1], [0, 0]]]
    mdp = FiniteMDP(transitions, [[0, 0], [1, 1], [0, 0]], gamma=0.5, initial=[1, 0, 0])
    assert mdp.value_function() == pytest.approx([2 / 3, 2, 1 / 3])
    assert mdp.value_function([[0, 1]] * 3) == pytest.approx([1, 2, 0.5])
    assert mdp.occupancy() == pytest.approx(transitions * np.array([1 / 3, 1 / 6, 0])[:, None, None])
    assert mdp.graph().state_weights[2] == 0
    assert mdp.mean_field_defect([0, 4, 0]) == pytest.approx([1, -1, 0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transitions": np.ones((2, 1, 2))}, "sum of transitions must be 1"),
        ({"transitions": np.eye(2)}, "transitions must have shape"),
        ({"rewards": np.zeros(2)}, r"rewards must have shape \(2, 1\)"),
        ({"gamma": 1}, "gamma must be below 1"),
        ({"initial": [2, -1]}, "initial must lie in"),
    ],
)
def test_a_bad_mdp_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        FiniteMDP(**{"transitions": np.full((2, 1, 2), 0.5), "rewards": np.zeros((2, 1)), **change})
