import copy
import io
import signal
import subprocess
import sys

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

from sb3_hodgeflow import HFPS, Memory
from sb3_hodgeflow.common.fused.adapter import FusedPath
from sb3_hodgeflow.hfps import MlpPolicy
from sb3_hodgeflow.hfps.learner import Learner
from tests.helpers import FEEDFORWARD, Noise, assert_same, make, record_logs, snapshot

CLOSE = {"rtol": 1e-3, "atol": 2e-5}
# Adam divides by the gradient's size, so at its usual ε a gradient that is zero but for rounding takes a full step.
STEADY_ADAM = {"optimizer_kwargs": {"eps": 1e-3, "betas": (0.8, 0.99)}}
SPACES = [spaces.Box(-2, 2, (3,)), spaces.Box(-2, 2, (2, 2), np.float64), spaces.Discrete(4, start=-1)]
SPACES += [spaces.MultiDiscrete([2, 3], start=[1, -1]), spaces.MultiBinary(3)]
SPACES += [spaces.Box(0, 9, (2,), dtype) for dtype in (np.uint8, np.int16, np.int32)]
SPACES += [spaces.Dict(level=spaces.Box(-1, 3, (2,)), mode=spaces.Discrete(3, start=1), open=spaces.MultiBinary(1))]
ACTIONS = [spaces.Discrete(3, start=2), spaces.Box(np.float32([0, -5]), np.float32([100, -4])), spaces.MultiBinary(2)]
ACTIONS += [spaces.MultiDiscrete([2, 4], start=[1, -1]), spaces.Box(0, 10, (1,), np.int64)]
OPTIONS = {
    "memory": st.sampled_from([None, 1, 3, Memory(traces=(2, 9)), Memory(first=True), Memory(2, (3,), True)]),
    "normalize": st.booleans(),
    "action_levels": st.sampled_from([2, 7]),
    "action_degree": st.sampled_from([None, 2]),
    "exploration_hold": st.sampled_from([1, 5]),
    "buffer_size": st.sampled_from([22, 400]),
    "optimize_memory_usage": st.sampled_from([False, False, False, True]),
}
OFFLINE = {"conservatism": st.sampled_from([0, 0.3]), "residual_pessimism": st.sampled_from([0, 0.4])}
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
    # A LayerNorm over two or three units is nearly a step, which magnifies rounding.
    "net_arch": st.lists(st.integers(5, 9), max_size=3),
    "activation_fn": st.sampled_from([th.nn.ReLU, th.nn.Tanh]),
    "dueling": st.booleans(),
    "layer_norm": st.booleans(),
}


@pytest.mark.filterwarnings("ignore:.*normalize=True")
@settings(max_examples=60)
@given(
    name=st.sampled_from(["HFPS"] * 3 + FEEDFORWARD),
    space=st.sampled_from(SPACES),
    actions=st.sampled_from(ACTIONS),
    n_envs=st.integers(1, 2),
    vec_normalize=st.sampled_from([False, False, False, True]),
    shared=st.fixed_dictionaries(SHARED | OPTIONS),
    hodge=st.fixed_dictionaries(HODGE),
    offline=st.fixed_dictionaries(OFFLINE),
    policy=st.fixed_dictionaries(POLICY),
)
def test_both_paths_give_the_same_weights_and_logs(
    name, space, actions, n_envs, vec_normalize, shared, hodge, offline, policy
):
    results = []
    for fused in (True, False):
        env = make_vec_env(lambda: Noise(copy.deepcopy(space), actions), n_envs)
        if vec_normalize:
            env = VecNormalize(env, norm_obs=isinstance(space, spaces.Box))
        options = shared | (hodge if name == "HFPS" else {})
        kind = "MultiInput" if isinstance(space, spaces.Dict) else "Mlp"
        model = make(name, env, kind, fused=fused, policy_kwargs=policy | STEADY_ADAM, **options)
        model.configure(**offline)
        model._first_conservatism = offline["conservatism"]
        record_logs(model)
        model.learn(40, log_interval=None)
        assert model.uses_fused == fused and model._n_updates >= 4
        state = {key: value for key, value in snapshot(model).items() if model_trains(model, key)}
        results.append((state, dict(model.logger.name_to_value)))
    assert_same(results[0][0], results[1][0], **CLOSE)
    assert results[0][1] == pytest.approx(results[1][1], rel=1e-3, abs=1e-4)


@settings(max_examples=20)
@given(
    sizes=st.lists(st.sampled_from([3, 15, 16, 17, 33, 64, 70]), min_size=5, max_size=5),
    n_envs=st.sampled_from([1, 5, 17]),
    policy=st.fixed_dictionaries(POLICY),
)
def test_both_paths_agree_at_sizes_around_the_width_of_a_vector(sizes, n_envs, policy):
    n_inputs, n_actions, batch_size, *policy["net_arch"] = sizes
    results, options = [], {"batch_size": batch_size, "gradient_steps": 2, "train_freq": 1, "double_q": True}
    for fused in (True, False):
        env = make_vec_env(lambda: Noise(spaces.Box(-2, 2, (n_inputs,)), spaces.Discrete(n_actions)), n_envs)
        greedy = {"exploration_initial_eps": 0, "exploration_final_eps": 0, "learning_rate": 0.003}
        model = make("HFPS", env, fused=fused, policy_kwargs=policy | STEADY_ADAM, **greedy, **options)
        results.append(snapshot(model.learn(8 + 2 * n_envs)))
    assert_same(*results, **CLOSE)


@pytest.mark.parametrize("options", [{}, {"memory": 1, "normalize": True, "optimize_memory_usage": True}])
def test_both_paths_agree_on_a_wide_one_hot_input(options):
    results, space = [], spaces.Dict(place=spaces.Discrete(150, start=3), level=spaces.Box(1, 2, (1,)))
    for fused in (True, False):
        env = make_vec_env(lambda: Noise(copy.deepcopy(space)), 2)
        model = make("HFPS", env, "MultiInput", fused=fused, policy_kwargs=STEADY_ADAM, learning_rate=0.01, **options)
        results.append(snapshot(model.learn(80)))
        assert not fused or model.learner._path._q.sparse
    assert_same(*results, **CLOSE)


def test_many_updates_in_one_call_are_as_many_single_ones():
    results = []
    for calls in ([35], [1] * 35):
        model = make("HFPS", make_vec_env(Noise, 2), memory=2, normalize=True).learn(40)
        for count in calls:
            model.train(count)
        results.append((snapshot(model), model._n_updates, dict(model.logger.name_to_value)))
    assert_same(*results)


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


HOOKS = {
    "parameter": lambda model, hook: model.q_net.q_net[0].weight.register_hook(hook),
    "accumulated": lambda model, hook: model.q_net.q_net[0].bias.register_post_accumulate_grad_hook(hook),
    "potential": lambda model, hook: model.policy.potential_net.layers[0].weight.register_hook(hook),
    "target": lambda model, hook: model.q_net_target.q_net[1].register_forward_pre_hook(hook),
    "optimiser": lambda model, hook: model.policy.optimizer.register_step_post_hook(hook),
    "potential's optimiser": lambda model, hook: model.policy.potential_optimizer.register_step_pre_hook(hook),
}


@pytest.mark.parametrize("register", HOOKS.values(), ids=HOOKS)
def test_a_hook_that_a_callback_adds_is_called(register):
    model, steps = make("HFPS"), []

    def add_hook(*_):
        if model.num_timesteps == 18:
            assert model.uses_fused
            register(model, lambda *_: steps.append(model.num_timesteps))
        return True

    model.learn(28, add_hook)
    assert steps == [20, 24, 28]


@pytest.mark.parametrize("options", [{}, {"memory": 2, "normalize": True}])
@pytest.mark.parametrize("penalty", [-1e9, -np.inf])
def test_a_forward_that_is_replaced_to_mask_actions_is_obeyed(options, penalty):
    model, observations = make("HFPS", **options).learn(20), np.random.default_rng(0).normal(size=(20, 3))
    forward = model.policy.q_net.forward
    if options:
        with pytest.raises(AttributeError, match=r"model\.policy\.q_net\.forward"):
            model.q_net.forward = forward
    for allowed in range(3):
        mask = th.full((3,), penalty).index_fill(0, th.tensor(allowed), 0)
        model.policy.q_net.forward = lambda inputs, mask=mask: forward(inputs) + mask
        assert set(model.predict(observations, None, np.ones(20), deterministic=True)[0]) == {allowed}
        assert set(map(model.controller(), observations)) == {allowed}


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize(("activation", "options"), [(th.nn.ReLU, False), (th.nn.ReLU, True), (th.nn.Tanh, False)])
@pytest.mark.parametrize(
    ("part", "named"),
    [
        (lambda model: model.replay_buffer.observations[..., 1], "TD error"),
        (lambda model: model.replay_buffer.next_observations[..., 1], "TD error"),
        (lambda model: model.replay_buffer.rewards, "TD error"),
        (lambda model: model.q_net.q_net[0].bias.data[:1], "TD error"),
        (lambda model: model.q_net_target.q_net[-1].bias.data[1:2], "TD error"),
        (lambda model: model.policy.potential_net.layers[0].bias.data[:1], "gradient of the potential"),
    ],
)
def test_nan_is_caught_before_the_weights_are_touched(fused, activation, options, part, named):
    policy_kwargs = {"activation_fn": activation, "layer_norm": options, "dueling": options}
    model = make("HFPS", fused=fused, memory=2 * options, normalize=options, policy_kwargs=policy_kwargs).learn(20)
    part(model)[:] = np.nan
    before = snapshot(model)
    with pytest.raises(ValueError, match=f"{named}.* not finite .* at step 20"):
        model.train(2)
    assert_same(snapshot(model), before, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_the_clip_hides_no_reward_that_is_not_finite(value):
    model = make("DoubleDQN", fused=True).learn(20)
    model.replay_buffer.rewards[:] = value
    with pytest.raises(ValueError, match="TD error is not finite"):
        model.train(1)


def test_training_does_not_act_on_nan():
    model = make("HFPS", fused=True, gradient_steps=0).learn(12)
    model.q_net.q_net[-1].bias.data[1] = np.nan
    with pytest.raises(ValueError, match=r"Q-value is not finite .* at step 12"):
        model.learn(4, reset_num_timesteps=False)


@pytest.mark.parametrize(
    "damage",
    [
        lambda buffer: setattr(buffer, "rewards", buffer.rewards[:5].copy()),
        lambda buffer: setattr(buffer, "observations", buffer.observations[..., :1].copy()),
        lambda buffer: setattr(buffer, "buffer_size", 10**7),
        lambda buffer: setattr(buffer, "n_envs", 3),
        lambda buffer: setattr(buffer, "pos", 10**7),
        lambda buffer: setattr(buffer, "pos", -5),
        lambda buffer: setattr(*buffer.summaries.values(), "values", np.zeros((400, 1, 1))),
        lambda buffer: buffer.actions.fill(10**9),
        lambda buffer: buffer.actions.fill(-1),
        lambda buffer: buffer.observations.fill(3),
        lambda buffer: buffer.next_observations.fill(-(10**9)),
    ],
)
def test_a_damaged_buffer_never_reaches_an_index(damage):
    model = make("HFPS", Noise(spaces.MultiDiscrete([3, 3])), fused=True, memory=Memory(2, (4,))).learn(20)
    before = snapshot(model)
    damage(model.replay_buffer)
    with pytest.raises(ValueError, match="replay buffer is damaged"):
        model.train(1)
    assert_same(snapshot(model), before)


def test_another_models_buffer_is_refused():
    model = make("HFPS", fused=True).learn(20)
    model.replay_buffer = make("HFPS", Noise(spaces.Box(-2, 2, (2,)))).learn(8).replay_buffer
    with pytest.raises(ValueError, match="belongs to another model"):
        model.train(1)


def test_ctrl_c_is_answered_at_once_and_training_can_go_on(monkeypatch):
    model = make("HFPS", fused=True, memory=2, normalize=True).learn(20)
    model.gradient_steps, kernel = 1000, FusedPath._kernel

    def interrupted(*arguments):
        # Python handles a signal only once compiled code returns. One from a timer might instead land in
        # Hypothesis's callback of the garbage collector, where Python drops any exception.
        kernel(*arguments)()
        signal.raise_signal(signal.SIGINT)

    def updates():
        return {int(state["step"]) for state in model.policy.optimizer.state.values()}

    assert updates() == {3}  # After steps 12, 16 and 20.
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(FusedPath, "_kernel", interrupted)
        model.learn(20, reset_num_timesteps=False)
    assert updates() == {3 + 16}
    model.gradient_steps = 1
    assert model.learn(20, reset_num_timesteps=False).uses_fused and model.num_timesteps == 44


def test_only_learning_imports_numba(tmp_path):
    make("HFPS", "CartPole-v1", memory=2, normalize=True).learn(20).save(tmp_path / "model")
    code = """
import sys, numpy, sb3_hodgeflow
model = sb3_hodgeflow.HFPS.load("model", "CartPole-v1", "cpu")
model.predict(numpy.zeros(4)), model.controller()(numpy.zeros(4))
sb3_hodgeflow.diagnose("CartPole-v1", policy=model, n_steps=300)
assert model.uses_fused and not {"numba", "llvmlite"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)  # Not forked: that server has Numba.


class Doubling(FlattenExtractor):
    def forward(self, observations):
        return 2 * observations


class OwnPolicy(MlpPolicy):
    pass


class OwnLearner(Learner):
    def update(self, batch, gate, steps):
        return super().update(batch._replace(rewards=0 * batch.rewards), gate, steps)


class OwnUpdate(HFPS):
    learner_class = OwnLearner


@pytest.mark.parametrize(
    ("algorithm", "policy", "policy_kwargs", "reason"),
    [
        (HFPS, "MlpPolicy", {"features_extractor_class": Doubling}, "Doubling"),
        (HFPS, "MlpPolicy", {"activation_fn": th.nn.ELU}, "ELU"),
        (HFPS, "MlpPolicy", {"optimizer_class": th.optim.AdamW}, "AdamW"),
        (HFPS, "MlpPolicy", {"optimizer_kwargs": {"amsgrad": True}}, "amsgrad"),
        (HFPS, OwnPolicy, {}, "OwnPolicy"),
        (OwnUpdate, "MlpPolicy", {}, "overrides update"),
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
