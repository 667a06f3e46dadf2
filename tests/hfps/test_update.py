"""The update, against numbers worked out by hand and against SB3's DQN."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.type_aliases import ReplayBufferSamples

from tests.helpers import Noise, assert_same, make, record_logs, set_linear, snapshot


def linear_model(name="HFPS", policy_kwargs=None, **kwargs):
    """Q(s) = (s, 2s), Q_target(s) = (3s, s), γ = 0.5, and one fixed minibatch of two transitions."""
    policy_kwargs = {"net_arch": [], **(policy_kwargs or {})}
    env = Noise(spaces.Box(-9, 9, (1,)), spaces.Discrete(2))
    model = make(name, env, gamma=0.5, max_grad_norm=1e9, policy_kwargs=policy_kwargs, **kwargs)
    set_linear(model.q_net.q_net[0], [[1.0], [2.0]], [0.0, 0.0])
    set_linear(model.q_net_target.q_net[0], [[3.0], [1.0]], [0.0, 0.0])
    columns = ([1, 2], [0, 1], [2, 4], [0, 1], [1, 10])  # s, a, s′, terminated, r
    batch = ReplayBufferSamples(*(th.tensor(column, dtype=th.float32)[:, None] for column in columns))
    model.replay_buffer.sample = lambda *args, **kwargs: batch
    record_logs(model)
    return model


def test_whole_update_by_hand():
    # δ = (1 + 0.5·6 − 1, 10 − 4) = (3, 6), clipped to (3, 4). With u = w s, du = w (1, 2), from w = 0.
    # The loss ½((w − 3)² + (2w − 4)²) has slope 5w − 11, so two SGD steps of 0.1 give w = 1.1, then 1.65.
    # δ_res = (1.35, 0.7); q = 1 − √2.3125 / 5 = 0.695862; λ = 0.5 q² = 0.242112.
    # δ_raw = (2.673149, 3.830522), of length 4.671042, so δ_eff = (2.861405, 4.100286).
    sgd = {"optimizer_class": th.optim.SGD}
    model = linear_model(
        policy_kwargs=sgd, td_clip=4, potential_steps=2, learning_rate=0.01, potential_learning_rate=0.1
    )
    set_linear(model.policy.potential_net.layers[0], [[0.0]], [0.0])
    model.train(1)

    assert model.policy.potential_net.layers[0].weight.item() == pytest.approx(1.65)
    layer = model.q_net.q_net[0]  # Each action moves by 0.01 × δ_eff × s / 2.
    assert layer.weight.flatten().tolist() == pytest.approx([1.01430702, 2.04100286])
    assert layer.bias.tolist() == pytest.approx([0.01430702, 0.02050143], rel=1e-5)
    assert model.q_net_target.q_net[0].weight.flatten().tolist() == [3, 1]
    logged = {tag: value for tag, value in model.logger.name_to_value.items() if tag.startswith("hodge/")}
    assert logged == pytest.approx(
        {
            "hodge/td_norm": 12.5**0.5,
            "hodge/residual_norm_unfitted": 12.5**0.5,
            "hodge/integrable_norm": 1.65 * 2.5**0.5,
            "hodge/residual_norm": 1.15625**0.5,
            "hodge/quality": 0.695862,
            "hodge/effective_weight": 0.242112,
            "hodge/potential_loss": (1.9**2 + 1.8**2) / 2,
        },
        rel=1e-5,
    )


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize(
    ("differential", "du"), [("plain", [1, 2]), ("de_rham", [1.5, 2.5]), ("bellman", [0, -2])]
)  # u(s) = s. The second de Rham value is 3 before the clip at 2.5.
def test_differentials_in_the_update(fused, differential, du):
    model = linear_model(differential=differential, potential_learning_rate=0.0, td_clip=2.5, fused=fused)
    set_linear(model.policy.potential_net.layers[0], [[1.0]], [0.0])
    model.train(1)
    logged = model.logger.name_to_value
    assert logged["hodge/integrable_norm"] == pytest.approx(np.sqrt(np.mean(np.square(du))))
    assert logged["hodge/residual_norm"] == pytest.approx(np.sqrt(np.mean(np.square(np.subtract(2.5, du)))))


@pytest.mark.parametrize("fused", [True, False])
def test_double_q_takes_the_online_networks_action(fused):
    model = linear_model(double_q=True, potential_steps=0, fused=fused)
    model.train(1)  # At s′ = 2 the online network prefers action 1, which the target values at 2: δ = (1, 6).
    assert model.q_net.q_net[0].bias.grad.tolist() == pytest.approx([-0.5, -3])
    assert [tag for tag in model.logger.name_to_value if tag.startswith("hodge/")] == ["hodge/td_norm"]


def test_double_dqn_has_the_huber_gradient():
    model = linear_model("DoubleDQN")
    set_linear(model.q_net_target.q_net[0], [[3.0], [0.5]], [0.0, 0.0])
    model.train(1)  # δ = (0.5, 6), clipped to (0.5, 1).
    assert model.q_net.q_net[0].bias.grad.tolist() == pytest.approx([-0.25, -0.5])


def test_dueling_head():
    model = make("DuelingDQN", Noise(spaces.Box(-9, 9, (1,)), spaces.Discrete(2)), policy_kwargs={"net_arch": []})
    set_linear(model.q_net.q_net[0], [[10.0], [1.0], [3.0]], [0.0] * 3)
    assert model.q_net(th.ones(1, 1)).tolist() == [[9, 11]]
    assert model.predict(np.ones(1), deterministic=True)[0] == 1


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("n_steps", [1, 3])
def test_without_the_potential_the_gradient_is_dqns(fused, n_steps):
    shared = {"n_steps": n_steps, "gamma": 0.9, "max_grad_norm": 0.2, "learning_starts": 60, "batch_size": 32}
    ours = make("HFPS", potential_steps=0, td_clip=1, fused=fused, **shared).learn(60)
    theirs = DQN("MlpPolicy", Noise(), policy_kwargs={"net_arch": [8]}, buffer_size=400, device="cpu", **shared)
    theirs.q_net.load_state_dict(ours.q_net.state_dict())
    ours.q_net_target.load_state_dict(theirs.q_net_target.state_dict())
    for name in ("observations", "next_observations", "actions", "rewards", "dones", "timeouts", "pos"):
        setattr(theirs.replay_buffer, name, getattr(ours.replay_buffer, name))
    for model in (ours, theirs):
        record_logs(model)
        model.replay_buffer.sample = lambda *_, env, buffer=model.replay_buffer: buffer._get_samples(np.arange(28, 60))
        model.train(gradient_steps=1, batch_size=32)
    gradients = [[parameter.grad for parameter in model.q_net.parameters()] for model in (ours, theirs)]
    assert_same(*gradients, rtol=1e-4, atol=1e-7)
    assert th.nn.utils.get_total_norm(gradients[0]) > 0.05


def test_at_weight_zero_the_potential_trains_but_does_not_steer():
    watching = make("HFPS", topo_weight=0)
    untrained = snapshot(watching)
    watching.learn(60)
    ablation = make("HFPS", potential_steps=0).learn(60)
    assert_same(watching.q_net.state_dict(), ablation.q_net.state_dict(), rtol=1e-4, atol=1e-6)
    key = "policy.potential_net.layers.0.weight"
    assert not th.equal(snapshot(watching)[key], untrained[key])
    assert th.equal(snapshot(ablation)[key], untrained[key])


@pytest.mark.parametrize(("given", "expected"), [(None, 0.2), (0.1, 0.1), ("lin_0.1", 0.025), (lambda p: p * 2, 0.5)])
def test_potential_learning_rate(given, expected):
    model = linear_model(learning_rate=lambda progress: progress * 0.8, potential_learning_rate=given)
    model._current_progress_remaining = 0.25
    model.train(1)
    assert model.policy.potential_optimizer.param_groups[0]["lr"] == pytest.approx(expected)


def test_the_networks_share_no_weights():
    policy = make("HFPS", Noise(spaces.Box(0, 255, (1, 5, 5), np.uint8)), "Cnn").policy
    networks = policy.q_net, policy.q_net_target, policy.potential_net
    addresses = [parameter.data_ptr() for network in networks for parameter in network.parameters()]
    assert len(set(addresses)) == len(addresses) == 3 * 12


def test_tags_are_means_since_the_last_log():
    model = linear_model(potential_steps=0, learning_rate=0.0)
    model.train(3)  # δ = (3, 6)
    set_linear(model.q_net.q_net[0], [[4.0], [5.0]], [0.0, 0.0])
    model.train(1)  # δ = (0, 0)
    assert model.logger.name_to_value["hodge/td_norm"] == pytest.approx(0.75 * 22.5**0.5)
