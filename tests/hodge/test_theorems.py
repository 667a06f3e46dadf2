"""The paper's statements, by their numbers, on random finite MDPs. Counterexamples mark those that need mending."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import expm

from sb3_hodgeflow.hodge import FiniteMDP, TransitionGraph, decompose
from sb3_hodgeflow.hodge.differentials import DIFFERENTIALS

SLACK = 1 + 1e-7


@st.composite
def problems(draw, differentials=DIFFERENTIALS):
    """An MDP with some impossible transitions, a policy, its occupancy graph, and the TD error of a random V."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    n, n_actions, gamma = draw(st.integers(3, 7)), draw(st.integers(1, 3)), draw(st.floats(0.2, 0.99))
    transitions = rng.uniform(0.1, 1, (n, n_actions, n)) * (rng.random((n, n_actions, n)) < 0.6)
    transitions[np.arange(n), :, np.roll(np.arange(n), -1)] += 0.2
    transitions /= transitions.sum(2, keepdims=True)
    mdp = FiniteMDP(transitions, rng.normal(size=(n, n_actions)), gamma=gamma, initial=rng.dirichlet([3] * n))
    policy, value = rng.dirichlet([3] * n_actions, n), rng.normal(size=n)
    differential = draw(st.sampled_from(differentials))
    graph, td_error = mdp.graph(policy, differential=differential), mdp.td_error(value).ravel()
    return SimpleNamespace(**{name: item for name, item in locals().items() if name != "draw"})


def on_same_measure(graph, gamma):
    return TransitionGraph(graph.states, graph.next_states, weights=graph.weights, gamma=gamma)


def operator_norm(graph):
    return np.sqrt(np.linalg.eigvals(graph.laplacian.toarray()).real.max())


def semi_gradient(graph, signal, features):
    return (graph.weights * signal) @ features[graph.states]


@given(problems())
def test_2_1_occupancy_and_value_are_their_discounted_series(p):
    step = p.policy[..., None] * p.transitions
    visits, ahead = np.zeros((p.n, p.n)), np.eye(p.n)
    for _ in range(2500):
        visits, ahead = visits + ahead, p.gamma * ahead @ step.sum(1)
    assert p.mdp.occupancy(p.policy) == pytest.approx((1 - p.gamma) * (p.mdp.initial @ visits)[:, None, None] * step)
    assert p.mdp.value_function(p.policy) == pytest.approx(visits @ (step * p.mdp.rewards).sum((1, 2)), abs=1e-7)


@given(problems(["de_rham"]))
def test_2_4_d_is_bounded(p):
    assert p.graph.norm(p.graph.d @ p.value) <= operator_norm(p.graph) * p.graph.state_norm(p.value) * SLACK
    assert operator_norm(p.graph) ** 2 <= 2 * (1 / p.gamma + p.gamma**2)


def test_2_4_fails_for_weights_that_are_no_occupancy_measure():
    graph = TransitionGraph([0, 1], [1, 1], weights=[999, 1])
    assert operator_norm(graph) ** 2 > 1000 * 0.99


@given(problems())
def test_2_4_adjoint_and_2_5_laplacian(p):
    graph, u = p.graph, p.rng.normal(size=p.n)
    assert graph.weights @ (graph.d @ u * p.td_error) == pytest.approx(
        graph.state_weights @ (u * (graph.adjoint @ p.td_error))
    )
    form = graph.state_weights[:, None] * graph.laplacian.toarray()
    assert form == pytest.approx(form.T)
    assert u @ form @ u == pytest.approx(graph.norm(graph.d @ u) ** 2)


@given(problems())
def test_3_4_the_residual_is_orthogonal_to_every_differential(p):
    parts = p.graph.decompose(p.td_error)
    assert (p.graph.weights * parts.residual) @ p.graph.d.toarray() == pytest.approx(0, abs=1e-10)
    assert p.graph.norm(p.td_error - p.graph.d @ (parts.potential + 0.01 * p.value)) > parts.residual_norm


@given(problems())
def test_3_6_poisson_equation(p):
    potential = p.graph.decompose(p.td_error).potential
    assert p.graph.laplacian @ potential == pytest.approx(p.graph.adjoint @ p.td_error, abs=1e-9)


@given(problems())
def test_3_7_consistency(p):
    exact = p.graph.decompose(p.td_error)

    def errors(n_samples):
        # Counts as weights are the same as the samples one by one.
        counts = p.rng.multinomial(n_samples, p.graph.weights)
        edges = p.graph.states, p.graph.next_states
        parts = decompose(*edges, p.td_error, weights=counts, gamma=p.gamma, differential=p.differential)
        return p.graph.state_norm(parts.potential - exact.potential), abs(parts.residual_norm - exact.residual_norm)

    few, many = (np.mean([errors(n_samples) for _ in range(6)], axis=0) for n_samples in (10**4, 10**8))
    assert (many <= few / 10 + 1e-9).all()  # The rate 1 / √N gives a hundredth.
    assert many[1] < 1e-3


@given(problems())
def test_3_8_the_mean_field_defect_vanishes_for_the_exact_value_alone(p):
    exact = p.mdp.value_function(p.policy)
    assert p.mdp.mean_field_defect(exact, p.policy) == pytest.approx(0, abs=1e-10)
    assert p.graph.mean_field(p.mdp.td_error(exact).ravel()) == pytest.approx(0, abs=1e-10)
    assert p.mdp.mean_field_defect(exact + 1, p.policy) == pytest.approx(p.gamma - 1)


def test_3_8_leaves_a_large_residual_in_a_markov_process():
    mdp = FiniteMDP.random(20, 2, seed=0)
    graph, td_error = mdp.graph(), mdp.td_error(mdp.value_function()).ravel()
    assert graph.decompose(td_error).residual_norm > 0.5 * graph.norm(td_error)


@given(problems())
def test_3_9_pythagoras(p):
    parts = p.graph.decompose(p.td_error)
    assert parts.integrable_norm**2 + parts.residual_norm**2 == pytest.approx(p.graph.weights @ p.td_error**2)


@given(problems(["bellman"]))
def test_the_bellman_residual_does_not_depend_on_the_value(p):
    assert p.graph.decompose(p.td_error).residual == pytest.approx(
        p.graph.decompose(p.mdp.rewards.ravel()).residual, abs=1e-8
    )


@given(problems())
def test_5_1_stability_with_a_tight_constant(p):
    graph, constant = p.graph, p.graph.topological_constant()

    def moved(change):
        first, second = graph.decompose(p.td_error), graph.decompose(p.td_error + change)
        potential = graph.state_norm(graph.canonical(second.potential - first.potential))
        return potential / graph.norm(change), graph.norm(second.residual - first.residual) / graph.norm(change)

    potential, residual = moved(p.rng.normal(size=len(p.td_error)))
    assert potential <= constant * SLACK
    assert residual <= SLACK  # A projection needs only 1, where the paper has 1 + ‖d‖ C_topo.
    eigenvalues, eigenvectors = np.linalg.eig(graph.laplacian.toarray())
    slowest = eigenvectors[:, np.argmin(np.where(eigenvalues.real > 1e-10, eigenvalues.real, np.inf))].real
    assert moved(graph.d @ slowest)[0] == pytest.approx(constant)


@given(problems(["de_rham"]), st.floats(0.2, 0.99))
def test_5_2_sensitivity_to_gamma(p, other):
    graph, moved_graph, gap = p.graph, on_same_measure(p.graph, other), abs(other - p.gamma)
    moved_error = p.td_error + (other - p.gamma) * p.value[graph.next_states]
    lipschitz, parts = graph.norm(p.value[graph.next_states]), graph.decompose(p.td_error)

    # As written, it holds if d keeps its γ.
    change = graph.state_norm(graph.decompose(moved_error).potential - parts.potential)
    assert change <= graph.topological_constant() * lipschitz * gap * SLACK + 1e-9

    # If d moves too, by an operator of norm |γ₁ − γ₂|, least squares' perturbation bound adds two terms.
    constant = moved_graph.topological_constant()
    change = graph.state_norm(moved_graph.decompose(moved_error).potential - parts.potential)
    bound = constant * (lipschitz + graph.state_norm(parts.potential) + constant * parts.residual_norm) * gap
    assert change <= bound * SLACK + 1e-9


def test_5_2_fails_as_written():
    # With V = 0 the TD error is the reward, so L_γ = 0, and the theorem says that the potential does not move.
    potentials = [decompose([0], [0], [1.0], gamma=gamma).potential[0] for gamma in (0.5, 0.9)]
    assert potentials == pytest.approx([2, 10])


@given(problems())
def test_5_3_bias_bound(p):
    features, parts = p.rng.normal(size=(p.n, 3)), p.graph.decompose(p.td_error)
    bias = semi_gradient(p.graph, parts.integrable, features) - semi_gradient(p.graph, p.td_error, features)
    assert np.linalg.norm(bias) <= np.linalg.norm(features, axis=1).max() * parts.residual_norm * SLACK + 1e-12


@given(problems(["bellman"]))
def test_5_4_an_integrable_task_follows_the_path_of_td(p):
    # A shaping reward makes the TD error of every V a "bellman" differential.
    mdp = FiniteMDP(
        p.transitions, np.broadcast_to(p.gamma * p.value - p.value[:, None, None], p.transitions.shape), gamma=p.gamma
    )
    features = p.rng.normal(size=(p.n, 2))
    td = hfps = np.zeros(2)
    for _ in range(10):
        td = td + 0.1 * semi_gradient(p.graph, mdp.td_error(features @ td).ravel(), features)
        hfps = hfps + 0.1 * semi_gradient(
            p.graph, p.graph.decompose(mdp.td_error(features @ hfps).ravel()).integrable, features
        )
    assert hfps == pytest.approx(td)
    assert td.any()


@given(problems())
def test_5_5_neighbourhood_convergence(p):
    graph, features = p.graph, np.linalg.qr(p.rng.normal(size=(p.n, 2)))[0]
    # The TD error is affine in the weights: (reward, slopes) @ (1, weights). So are its parts.
    columns = np.column_stack([p.mdp.rewards.ravel(), p.gamma * features[graph.next_states] - features[graph.states]])
    projected = np.column_stack([graph.decompose(column).integrable for column in columns.T])
    td, hfps = (features[graph.states].T @ (graph.weights[:, None] * part) for part in (columns, projected))
    modulus = np.linalg.eigvalsh(-(td[:, 1:] + td[:, 1:].T) / 2).min()
    assert modulus > 0  # Under a discounted occupancy, ‖γ V(s′)‖ ≤ √γ ‖V‖.

    # The flow of HFPS is linear, so it is followed exactly, for 20 of TD's time constants.
    generator = np.vstack([np.zeros(3), hfps]) * 0.1 / modulus
    path = [np.array([1.0, 0.0, 0.0])]
    for _ in range(200):
        path.append(expm(generator) @ path[-1])
    largest_residual = max(graph.norm((columns - projected) @ point) for point in path)
    fixed_point = np.linalg.solve(td[:, 1:], -td[:, 0])
    radius = np.linalg.norm(features, axis=1).max() * largest_residual / modulus
    assert np.linalg.norm(path[-1][1:] - fixed_point) <= radius + 2 * np.exp(-20) * np.linalg.norm(fixed_point)
