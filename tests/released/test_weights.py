"""Short seeded runs end with the weights that they gave in the release that `weights.npz` was written by."""

from pathlib import Path

import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env

from tests.helpers import FEEDFORWARD, RECURRENT, Noise, make

RUNS = {
    f"{name}-{path}": (name, 1, {"fused": path == "fused"}) for name in FEEDFORWARD for path in ("fused", "autograd")
}
RUNS |= {name: (name, 1, {}) for name in [*RECURRENT, "HodgeActorCritic"]}
OPTIONS = {"n_steps": 3, "potential_steps": 2, "differential": "bellman", "double_q": True, "tau": 0.5}
RUNS |= {f"HFPS-options-{fused}": ("HFPS", 2, {**OPTIONS, "fused": fused}) for fused in (True, False)}


def weights(name, n_envs, options):
    # With Adam's usual ε, a gradient that is zero but for rounding takes a full step.
    policy_kwargs = {"optimizer_kwargs": {"eps": 1e-3}}
    model = make(name, make_vec_env(Noise, n_envs), learning_rate=0.01, policy_kwargs=policy_kwargs, **options)
    return model.learn(120).policy.parameters_to_vector()


@pytest.mark.parametrize("run", RUNS)
def test_weights(run):
    with np.load(Path(__file__).with_name("weights.npz")) as released:
        np.testing.assert_allclose(weights(*RUNS[run]), released[run], rtol=1e-3, atol=2e-5)
