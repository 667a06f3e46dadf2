"""One file is the whole agent: its controller, and saving and resuming with every option."""

import copy

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from sb3_hodgeflow import HFPS, Memory
from tests.forked import python
from tests.helpers import (
    FEEDFORWARD,
    Noise,
    assert_same,
    copy_buffer,
    make,
    no_warnings,
    record_logs,
    reload,
    sample,
    snapshot,
)

SENSORS, VALVES = spaces.Box(290, 310, (3,)), spaces.Box(0, 60, (2,))
OPTIONS = {"memory": Memory(2, (4,), True), "normalize": True, "exploration_hold": 3, "n_steps": 2}
STREAM = np.random.default_rng(0).uniform(290, 310, (40, 3)).astype(np.float32)


def plant():
    return Noise(copy.deepcopy(SENSORS), VALVES)


def agent(name="HFPS", policy_kwargs=None, **options):
    return make(name, plant(), policy_kwargs={"layer_norm": True, **(policy_kwargs or {})}, **OPTIONS | options).learn(
        40
    )


def predictions(model, stream):
    state, actions = None, []
    for observation in stream:
        action, state = model.predict(observation, state, np.array([state is None]), deterministic=True)
        actions.append(action)
    assert len(np.unique(actions, axis=0)) > 1
    return actions


@pytest.mark.parametrize(
    "build",
    [
        agent,
        lambda: agent("DuelingDQN", {"activation_fn": th.nn.Tanh}, fused=False),
        lambda: agent("DoubleDQN", {"activation_fn": th.nn.ELU}),
        lambda: agent(memory=None),
    ],
)
def test_the_controller_acts_as_predict_does(build):
    model = build()
    controller, expected = model.controller(), predictions(model, STREAM)
    for _ in range(2):
        np.testing.assert_equal(list(map(controller, STREAM)), expected)
        controller.reset()


@pytest.mark.parametrize("name", ["HFPS", "ADRQN", "HodgeActorCritic"])
def test_the_controller_takes_raw_observations_under_vec_normalize(name):
    env = VecNormalize(make_vec_env(lambda: Noise(SENSORS, spaces.Discrete(9))))
    model = make(name, env).learn(40)
    for key, parameter in model.policy.named_parameters():
        parameter.data *= "weight" in key  # The biases would decide the action.
    np.testing.assert_equal(list(map(model.controller(), STREAM)), predictions(model, env.normalize_obs(STREAM)))
    assert list(map(reload(model).controller(), STREAM)) == list(map(model.controller(), STREAM))


@pytest.mark.parametrize("activation", [th.nn.ReLU, th.nn.ELU], ids=["numpy", "torch"])
def test_applied_replaces_the_last_action(activation):
    env = Noise(action_space=spaces.Discrete(3, start=1))
    model = make("HFPS", env, memory=1, policy_kwargs={"net_arch": [9], "activation_fn": activation})
    for parameter in model.q_net.parameters():
        parameter.data.zero_()
    model.q_net.q_net[0].weight.data += th.eye(9)
    model.q_net.q_net[2].weight.data[[1, 2, 0], [6, 7, 8]] = 1.0  # It takes the action after its last one.
    controller = model.controller()
    assert [controller(np.zeros(3), applied) for applied in (None, None, None, 1, None, 2, 3)] == [1, 2, 3, 2, 3, 3, 1]
    controller.reset()
    assert controller(np.zeros(3), applied=2) == 3  # That was in the last episode.
    for observation, applied in [
        ([0, np.nan, 0], None),
        ([0], None),
        ([0] * 3, 7),
        ([0] * 3, [1, 2]),
        ([[0] * 3] * 2, 1),
    ]:
        with pytest.raises(ValueError):
            controller(observation, applied)
    assert controller(np.zeros(3)) == 1


@pytest.mark.parametrize("name", FEEDFORWARD)
def test_the_file_holds_the_whole_agent(name):
    model = agent(name, action_levels=[3, 5])
    with no_warnings():
        loaded = reload(reload(model))
    assert_same(snapshot(loaded), snapshot(model))
    np.testing.assert_equal(list(map(loaded.controller(), STREAM)), predictions(model, STREAM))


def test_a_policy_and_its_parameters_carry_the_statistics(tmp_path):
    model, other = agent(), agent(seed=1)
    model.policy.save(tmp_path / "policy.pth")
    other.set_parameters(model.get_parameters())
    for twin in (type(model.policy).load(tmp_path / "policy.pth", "cpu"), other):
        np.testing.assert_equal(predictions(twin, STREAM), predictions(model, STREAM))


@pytest.mark.parametrize("fused", [True, False])
def test_a_resumed_model_makes_the_updates_that_the_first_would_have(fused):
    model = agent(policy_kwargs={"optimizer_kwargs": {"eps": 1e-3}})
    with no_warnings():
        resumed = copy_buffer(model, reload(model, plant(), fused=fused))
    for each in (model, resumed):
        record_logs(each)
        np.random.seed(1)
        each.train(3)
    assert_same(snapshot(resumed), snapshot(model), rtol=1e-3, atol=2e-5)
    assert resumed.learn(20, reset_num_timesteps=False)._n_updates == model._n_updates + 5


@pytest.mark.parametrize(
    "override",
    [
        {"memory": 3},
        {"memory": None},
        {"memory": Memory(1, (4, 9), True)},
        {"normalize": False},
        {"action_levels": [6, 8]},
    ],
    ids=str,
)
def test_an_override_cannot_change_what_the_network_reads_or_means(override):
    with pytest.raises(ValueError, match=f"trained with {next(iter(override))}.*new model"):
        reload(agent(), **override)


def test_other_overrides_take_effect():
    same = {"memory": {"window": 2, "traces": [4], "first": True}, "normalize": True, "action_levels": [7, 7]}
    model = agent()
    loaded = copy_buffer(model, reload(model, plant(), gamma=0.5, n_steps=3, exploration_hold=9.0, **same))
    assert loaded.exploration_hold == 9 and set(sample(loaded, 300).discounts.tolist()) == {0.5, 0.25, 0.125}


def test_the_zoo_trains_resumes_and_plays_from_yaml(tmp_path):
    (tmp_path / "own.yml").write_text(
        """
PendulumNoVel-v1:
  n_timesteps: 40
  policy: MlpPolicy
  learning_starts: 20
  exploration_fraction: 1
  memory: {window: 2, traces: [8], first: true}
  action_levels: 5
  exploration_hold: 10
  policy_kwargs: "dict(net_arch=[8], layer_norm=True, normalize=True)"
"""
    )
    code = """
import sys, warnings
from rl_zoo3.train import train
from rl_zoo3.enjoy import enjoy

def run(command, arguments):
    sys.argv = f"zoo --algo hfps --env PendulumNoVel-v1 -f logs {arguments}".split()
    command()

warnings.filterwarnings("error", module="sb3_hodgeflow")
run(train, "-conf own.yml --eval-freq 40 --eval-episodes 1 --save-replay-buffer")
run(train, "-conf own.yml --eval-freq -1 -i logs/hfps/PendulumNoVel-v1_1/PendulumNoVel-v1.zip")
run(enjoy, "--no-render -n 200")
"""
    result = python("-c", code, cwd=tmp_path)
    assert "Episode Length 200" in result.stdout and "without its state" not in result.stderr
    model = HFPS.load(tmp_path / "logs/hfps/PendulumNoVel-v1_2/PendulumNoVel-v1.zip")
    assert (model.policy.memory, model.policy.normalize, model.exploration_hold) == (Memory(2, (8,), True), True, 10)
    assert model.controller()(np.float32([1, 0, 0])).item() in (-2, -1, 0, 1, 2)
