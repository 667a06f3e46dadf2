import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import LinAlgWarning

from sb3_hodgeflow.hodge import _solver, decompose
from sb3_hodgeflow.hodge.differentials import DIFFERENTIALS

pytestmark = pytest.mark.filterwarnings("error")


def dense_differential(states, next_states, gamma, terminated, differential):
    one_hot = np.eye(max(states.max(), next_states.max()) + 1)
    here, there, gamma = one_hot[states], one_hot[next_states], np.reshape(gamma, (-1, 1))
    if differential == "bellman":
        return gamma * ~terminated[:, None] * there - here
    return there - (gamma if differential == "de_rham" else 1) * here


def make_graph(kind, n_states, rng):
    states = rng.integers(n_states, size=8 * n_states)
    if kind == "random":
        return states, rng.integers(n_states, size=len(states))
    if kind == "chain":
        return states, np.clip(states + rng.choice([-1, 1], len(states)), 0, n_states - 1)
    side = round(n_states**0.5)
    return states, np.clip(states + rng.choice([-1, 1, -side, side], len(states)), 0, n_states - 1)


@settings(max_examples=200)
@given(
    seed=st.integers(0, 2**32),
    n_states=st.integers(1, 12),
    size=st.integers(1, 25),
    differential=st.sampled_from(DIFFERENTIALS),
    gamma=st.sampled_from([0.0, 0.5, 0.99, 1.0, None]),
    terminal_share=st.sampled_from([0.0, 0.3]),
)
def test_equals_the_dense_least_norm_solution(seed, n_states, size, differential, gamma, terminal_share):
    # So few transitions give self-loops, repeated edges, unvisited states and several components.
    rng = np.random.default_rng(seed)
    states, next_states = rng.integers(n_states, size=(2, size))
    values, terminated = rng.normal(size=size), rng.random(size) < terminal_share
    weights = rng.uniform(0.1, 5, size) * np.append(1, rng.random(size - 1) > 0.2)
    gamma = rng.choice([0.0, 0.5, 0.25, 1.0], size) if gamma is None else gamma
    d, root = dense_differential(states, next_states, gamma, terminated, differential), np.sqrt(weights / weights.sum())
    potential = np.linalg.lstsq(root[:, None] * d, root * values, rcond=1e-12)[0]

    parts = decompose(
        states, next_states, values, weights=weights, gamma=gamma, terminated=terminated, differential=differential
    )

    assert parts.potential == pytest.approx(potential, rel=1e-7, abs=1e-8)
    assert parts.integrable == pytest.approx(d @ potential, rel=1e-7, abs=1e-8)
    assert parts.residual == pytest.approx(values - d @ potential, rel=1e-7, abs=1e-8)
    assert parts.residual_norm == pytest.approx(np.linalg.norm(root * (values - d @ potential)), abs=1e-9)


@pytest.mark.parametrize("differential", DIFFERENTIALS)
@pytest.mark.parametrize("kind", ["chain", "grid", "random"])
def test_iterative_methods_recover_a_planted_potential(kind, differential, monkeypatch):
    monkeypatch.setattr(_solver, "_FACTOR_BUDGET", -1)
    rng = np.random.default_rng(0)
    states, next_states = make_graph(kind, 10_000, rng)
    a, b = {"plain": (1, 1), "de_rham": (1, 0.99), "bellman": (0.99, 1)}[differential]
    planted, noise = rng.normal(size=10_000), rng.normal(size=len(states))
    exact = a * planted[next_states] - b * planted[states]
    # Each edge appears twice, with opposite noise, which no potential can fit.
    values = np.append(exact + noise, exact - noise)
    before = np.random.get_state()[1].copy()

    parts = decompose(np.tile(states, 2), np.tile(next_states, 2), values, differential=differential)

    assert np.abs(parts.residual - np.append(noise, -noise)).max() < 1e-9
    assert np.array_equal(np.random.get_state()[1], before)


def test_a_single_edge_by_hand():
    # The least-norm u with u(2) − 0.5 u(0) = 5 is proportional to (−0.5, 0, 1).
    assert decompose([0], [2], [5.0], gamma=0.5).potential == pytest.approx([-2, 0, 4])
    assert decompose([0], [2], [5.0], gamma=0.5, n_states=4).potential == pytest.approx([-2, 0, 4, 0])
    assert decompose([0], [2], [5.0], terminated=[True], differential="bellman").potential == pytest.approx([-5, 0, 0])


def test_repeated_edges_share_their_weighted_mean():
    parts = decompose([0, 0, 0], [1, 1, 1], [1.0, 5.0, 100.0], weights=[3, 1, 0], differential="plain")
    assert parts.residual == pytest.approx([-1, 3, 98])
    assert (parts.residual_norm, parts.integrable_norm) == pytest.approx((np.sqrt(3), 2))


@pytest.mark.parametrize("differential", ["de_rham", "bellman"])
def test_a_one_way_chain_whose_kernel_underflows(differential):
    states, values = np.arange(20_000), np.random.default_rng(0).normal(size=20_000)
    parts = decompose(states, states + 1, values, gamma=0.9, differential=differential)
    kernel = 0.9 ** np.arange(20_001.0)
    assert parts.residual_norm < 1e-12
    assert parts.potential @ (kernel if differential == "de_rham" else kernel[::-1]) == pytest.approx(0, abs=1e-10)


def test_a_very_light_bridge_still_ties_two_cycles_together():
    states, next_states = [0, 1, 2, 3, 1], [1, 0, 3, 2, 2]
    parts = decompose(states, next_states, [1, -1, 1, -1, 10], weights=[1, 1, 1, 1, 1e-20], differential="plain")
    assert parts.potential == pytest.approx([-6, -5, 5, 6])


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_extreme_scales(scale):
    parts = decompose([0, 1], [1, 0], [3 * scale, scale], weights=[1e308, 1e308], differential="plain")
    assert parts.residual_norm / scale == pytest.approx(2)


def absorbing_chain(length):
    # u′ − 0.9 u = 1 at the end alone: the exact potential grows by 1 / 0.9 a step towards the start.
    states = np.arange(length)
    return decompose(states, np.minimum(states + 1, length - 1), states == length - 1, gamma=0.9)


def test_an_ill_conditioned_chain_is_exact_then_warns_then_counts_as_singular():
    assert absorbing_chain(160).potential[0] == pytest.approx(10 / 0.9**159)
    with pytest.warns(LinAlgWarning, match="converged only to about"):
        assert absorbing_chain(230).potential[0] == pytest.approx(10 / 0.9**229)
    d = dense_differential(np.arange(400), np.minimum(np.arange(400) + 1, 399), 0.9, None, "de_rham")
    assert absorbing_chain(400).potential == pytest.approx(np.linalg.lstsq(d, np.eye(400)[-1], rcond=None)[0], abs=1e-9)


def test_no_answer_is_returned_without_convergence(monkeypatch):
    for name in ("_TREE_ITERATIONS", "_MULTIGRID_ITERATIONS", "_FACTOR_BUDGET"):
        monkeypatch.setattr(_solver, name, 2)
    states, next_states = make_graph("grid", 900, np.random.default_rng(0))
    with pytest.raises(np.linalg.LinAlgError, match="did not converge"):
        decompose(states, next_states, np.sin(states))


def test_inputs_of_any_integer_type_are_left_as_they_were():
    states, next_states = np.array([255, 0], np.uint8), np.array([0.0, 255.0])
    values, weights = np.array([3.0, 1.0]), np.array([2.0, 2.0])
    assert decompose(states, next_states, values, weights=weights, differential="plain").potential[
        255
    ] == pytest.approx(-0.5)
    assert (states.tolist(), values.tolist(), weights.tolist()) == ([255, 0], [3, 1], [2, 2])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"states": [], "next_states": [], "values": []}, "states is empty"),
        ({"states": [0, -1]}, "states must be integers.*-1 at index 1"),
        ({"states": [0, 0.5]}, "states must be integers.*0.5 at index 1"),
        ({"states": [0, 2**40]}, "np.unique"),
        ({"states": ["a", "b"]}, "states must hold integers"),
        ({"states": [[0], [1]]}, r"states must have shape \(n,\)"),
        ({"next_states": [1]}, r"next_states must have shape \(2,\), got \(1,\)"),
        ({"values": [1.0, np.nan]}, "values must be finite, got nan at index 1"),
        ({"values": [1j, 0]}, "values must hold real numbers"),
        ({"weights": [1, -1]}, "weights must lie in"),
        ({"weights": [0, 0]}, "weights are all zero"),
        ({"gamma": 1.5}, r"gamma must lie in \[0, 1\], got 1.5"),
        ({"gamma": [0.9] * 3}, "gamma must have shape"),
        ({"terminated": [0, 2]}, "terminated must lie in"),
        ({"differential": "hodge"}, "differential must be one of"),
        ({"n_states": 1}, "n_states must be a whole number of at least 2"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        decompose(**{"states": [0, 1], "next_states": [1, 0], "values": [1.0, 2.0], **change})


def test_scipy_is_loaded_only_with_the_solver():
    code = (
        "import sys, sb3_hodgeflow.hodge.gate, sb3_hodgeflow.hodge.differentials\n"
        "assert 'scipy' not in sys.modules\n"
        "sb3_hodgeflow.decompose([0], [1], [1.0])\n"
        "assert 'scipy' in sys.modules and not {'torch', 'pyamg'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_pyamg_is_named_only_where_it_is_needed(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyamg", None)
    monkeypatch.setattr(_solver, "_TREE_ITERATIONS", 2)
    states, next_states = make_graph("grid", 900, np.random.default_rng(0))
    values = np.sin(next_states) - np.sin(states)
    assert decompose(states, next_states, values, differential="plain").residual_norm < 1e-9
    monkeypatch.setattr(_solver, "_FACTOR_BUDGET", 2)
    with pytest.raises(np.linalg.LinAlgError, match="pip install pyamg"):
        decompose(states, next_states, values)
