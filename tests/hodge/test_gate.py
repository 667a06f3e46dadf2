import numpy as np
import pytest
import torch as th

from sb3_hodgeflow.hodge.differentials import apply_differential
from sb3_hodgeflow.hodge.gate import gate

both = pytest.mark.parametrize("array", [np.array, th.tensor])


@both
@pytest.mark.parametrize(("kind", "expected"), [("plain", [3, 4]), ("de_rham", [3.5, 5]), ("bellman", [1, -2])])
def test_differentials(array, kind, expected):
    du = apply_differential(kind, array([1.0, 2.0]), array([4.0, 6.0]), 0.5, array([0.0, 1.0]))
    assert du.tolist() == expected


@both
def test_gate_by_hand(array):
    # The residual is (0, 4), so q = 1 − 4/5, λ = 0.5 × 0.2, and the mix is (3, 3.6) before it is rescaled to norm 5.
    gated = gate(array([3.0, 4.0]), array([3.0, 0.0]), topo_weight=0.5, gate_power=1, max_rescale=2)
    assert gated.td_error.tolist() == pytest.approx([3.200922, 3.841106])
    assert [float(value) for value in gated[1:]] == pytest.approx([5 / 2**0.5, 3 / 2**0.5, 4 / 2**0.5, 0.2, 0.1])


@both
def test_a_fit_worse_than_nothing_shuts_the_gate_unless_the_mix_is_fixed(array):
    td_error, integrable = array([1.0, -1.0]), array([-0.5, 0.5])
    shut = gate(td_error, integrable, topo_weight=0.5, gate_power=2, max_rescale=2)
    assert shut.td_error.tolist() == pytest.approx([1, -1])
    fixed = gate(td_error, integrable, topo_weight=0.5, gate_power=0, max_rescale=2)
    assert fixed.td_error.tolist() == pytest.approx([0.5, -0.5])  # ±0.25, and the cap allows only a doubling.


@both
def test_zero_errors_stay_finite(array):
    zeros = array([0.0, 0.0])
    assert gate(zeros, zeros, topo_weight=1, gate_power=1, max_rescale=2).td_error.tolist() == [0, 0]
