import copy
import io

import numpy as np
import pytest
import threadpoolctl
import torch as th
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import VecNormalize

from sb3_hodgeflow import HFPS
from sb3_hodgeflow.hfps import MlpPolicy
from tests.helpers import FEEDFORWARD, Noise, assert_same, make, record_logs, snapshot

CLOSE = {"rtol": 1e-3, "atol": 2e-5}
# Adam divides by the gradient's size, so at its usual ε a gradient that is zero but for rounding takes a full step.
STEADY_ADAM = {"optimizer_kwargs": {"eps": 1e-3, "betas": (0.8, 0.99)}}
SPACES = [spaces.Box(-2, 2, (3,)), spaces.Box(-2, 2, (2, 2), np.float64), spaces.Discrete(4, start=-1)]
SPACES += [spaces.MultiDiscrete([2, 3], start=[1, -1]), spaces.MultiBinary(3)]
HODGE = {
    "potential_steps": st.integers(0, 3),
    "differential": st.sampled_from(["plain", "de_rham", "bellman"]),
    "topo_weight": st.sampled_from([0, 0.5, 1]),
    "gate_power": st.sampled_from([0, 1, 2]),
    "td_clip": st.sampled_from([0.3, 10]),
    "max_rescale": st.sampled_from([1, 2]),
    "potential_learning_rate": st.sampled_from([None, 0.02, "lin_0.02"]),
}
SHARED = {
    "double_q": st.booleans(),
    "n_steps": st.sampled_from([1, 3]),
    "tau": st.sampled_from([1, 0.3]),
    "max_grad_norm": st.sampled_from([0.05, 10]),
    "gradient_steps": st.sampled_from([1, 2]),
    "batch_size": st.sampled_from([1, 7, 16]),
    "learning_rate": st.sampled_from([0.01, "lin_0.01"]),
}
POLICY = {
    "net_arch": st.lists(st.integers(2, 9), max_size=3),
    "activation_fn": st.sampled_from([th.nn.ReLU, th.nn.Tanh]),
    "dueling": st.booleans(),
}


@settings(max_examples=80)
@given(
    name=st.sampled_from(["HFPS"] * 3 + FEEDFORWARD),
    space=st.sampled_from(SPACES),
    n_envs=st.integers(1, 2),
    normalize=st.booleans(),
    shared=st.fixed_dictionaries(SHARED),
    hodge=st.fixed_dictionaries(HODGE),
    policy=st.fixed_dictionaries(POLICY),
)
def test_both_paths_give_the_same_weights_and_logs(name, space, n_envs, normalize, shared, hodge, policy):
    results = []
    for fused in (True, False):
        env = make_vec_env(lambda: Noise(copy.deepcopy(space), spaces.Discrete(3, start=2)), n_envs)
        if normalize:
            env = VecNormalize(env, norm_obs=isinstance(space, spaces.Box))
        options = shared | (hodge if name == "HFPS" else {})
        model = make(name, env, fused=fused, policy_kwargs=policy | STEADY_ADAM, **options)
        record_logs(model)
        model.learn(40, log_interval=None)
        assert model.uses_fused == fused and model._n_updates >= 4
        state = {key: value for key, value in snapshot(model).items() if model_trains(model, key)}
        results.append((state, dict(model.logger.name_to_value)))
    assert_same(results[0][0], results[1][0], **CLOSE)
    assert results[0][1] == pytest.approx(results[1][1], rel=1e-3, abs=1e-4)


def model_trains(model, key):
    return "potential_optimizer" not in key or model.potential_steps > 0


def continued(model, seed=5):
    record_logs(model)
    np.random.seed(seed)
    model.train(3)
    return snapshot(model)


@pytest.mark.parametrize("saved_fused", [True, False])
def test_a_model_from_either_path_resumes_on_the_other(saved_fused):
    model, file = make("HFPS", fused=saved_fused, policy_kwargs=STEADY_ADAM).learn(40), io.BytesIO()
    model.save(file)
    other = HFPS.load(file, device="cpu", fused=not saved_fused)
    other.replay_buffer = model.replay_buffer
    assert other.uses_fused != saved_fused
    assert_same(continued(other), continued(model), **CLOSE)


def test_callbacks_see_current_weights_and_the_usual_locals():
    seen, dqn_locals = [], set()

    def look(local_variables, _):
        state = model.policy.optimizer.state[model.q_net.q_net[0].weight]
        seen.append((model._n_updates, int(state["step"]), model.q_net(th.ones(1, 3)).sum().item()))
        assert dqn_locals <= set(local_variables)
        return True

    DQN("MlpPolicy", Noise(), buffer_size=9).learn(1, lambda names, _: bool(dqn_locals.update(names)))
    model = make("HFPS", fused=True)
    model.learn(24, look)
    assert [row[:2] for row in seen] == [(n, n) for n in [0] * 12 + [1] * 4 + [2] * 4 + [3] * 4]
    assert len({row[2] for row in seen}) == 4


def scale_weights(model):
    model.policy.load_from_vector(model.policy.parameters_to_vector() * 2)


def replace_layer(model):
    th.manual_seed(0)
    model.q_net_target.q_net[0] = th.nn.Linear(3, 8)


def replace_optimizer(model):
    model.policy.optimizer = th.optim.SGD(model.q_net.parameters(), lr=0.1)


CHANGES = {
    "set_parameters": (
        lambda model: model.set_parameters(make("HFPS", seed=9, policy_kwargs=STEADY_ADAM).learn(30).get_parameters()),
        True,
    ),
    "load_from_vector": (scale_weights, True),
    "to": (lambda model: model.policy.to(th.float16).to(th.float32), True),
    "layer": (replace_layer, True),
    "reset optimiser": (lambda model: model.policy.potential_optimizer.state.clear(), True),
    "optimiser": (replace_optimizer, False),
    "weight decay": (lambda model: model.policy.optimizer.param_groups[0].update(weight_decay=5.0), False),
    "freeze": (lambda model: model.q_net.q_net[0].requires_grad_(False), False),
    "hook": (lambda model: model.q_net.register_forward_hook(lambda module, inputs, output: -output), False),
}


@pytest.mark.parametrize(("change", "stays_fused"), CHANGES.values(), ids=CHANGES)
def test_changes_from_outside_take_effect(change, stays_fused):
    observations, results = np.random.default_rng(0).normal(size=(50, 3)), []
    for fused in ("auto", False):
        model = make("HFPS", fused=fused, policy_kwargs=STEADY_ADAM, learning_rate=0.01).learn(20)
        change(model)
        actions = model.predict(observations, deterministic=True)[0]
        assert actions.tolist() == model.policy.predict(observations)[0].tolist()
        results.append(continued(model))
        assert model.uses_fused == (stays_fused and fused == "auto")
    assert_same(*results, rtol=1e-2, atol=1e-4)


def test_a_deep_copy_trains_on_its_own_memory():
    model = make("HFPS", fused=True).learn(20)
    model.env, before = None, snapshot(model)
    twin = copy.deepcopy(model)
    trained = continued(twin)
    assert_same(snapshot(model), before)
    assert_same(continued(model), trained)


class Doubling(FlattenExtractor):
    def forward(self, observations):
        return 2 * observations


class OwnPolicy(MlpPolicy):
    pass


class OwnUpdate(HFPS):
    def _update(self, batch, steps):
        return super()._update(batch._replace(rewards=0 * batch.rewards), steps)


@pytest.mark.parametrize(
    ("algorithm", "policy", "policy_kwargs", "reason"),
    [
        (HFPS, "MlpPolicy", {"features_extractor_class": Doubling}, "Doubling"),
        (HFPS, "MlpPolicy", {"activation_fn": th.nn.ELU}, "ELU"),
        (HFPS, "MlpPolicy", {"optimizer_class": th.optim.AdamW}, "AdamW"),
        (HFPS, "MlpPolicy", {"optimizer_kwargs": {"amsgrad": True}}, "amsgrad"),
        (HFPS, OwnPolicy, {}, "OwnPolicy"),
        (OwnUpdate, "MlpPolicy", {}, "overrides _update"),
    ],
)
def test_customisations_are_never_ignored(algorithm, policy, policy_kwargs, reason, capsys):
    arguments = {"policy": policy, "env": Noise(), "policy_kwargs": policy_kwargs, "device": "cpu"}
    assert not algorithm(**arguments, verbose=1).uses_fused
    assert reason in capsys.readouterr().out
    with pytest.raises(ValueError, match=f"fused=True.*{reason}"):
        algorithm(**arguments, fused=True)


def test_a_subclass_that_overrides_predict_acts_through_it():
    class Stubborn(HFPS):
        def predict(self, observation, *args, **kwargs):
            return np.array([2]), None

    model = Stubborn("MlpPolicy", Noise(), learning_starts=0, device="cpu").learn(12)
    assert model.replay_buffer.actions[:12].flatten().tolist() == [2] * 12


def test_thread_settings_are_left_as_found():
    def counts():
        return {pool["num_threads"] for pool in threadpoolctl.threadpool_info()} | {th.get_num_threads()}

    model = make("HFPS", fused=True).learn(16)
    with threadpoolctl.threadpool_limits(2):
        before = counts()
        model.learn(16)
        assert counts() == before
