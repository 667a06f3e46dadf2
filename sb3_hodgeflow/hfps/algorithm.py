"""HodgeFlow Policy Search. ``HFPS._update`` is the algorithm."""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import torch as th
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, Schedule

from sb3_hodgeflow.hfps.from_log import LogLearner
from sb3_hodgeflow.hfps.policies import CnnPolicy, MlpPolicy, MultiInputPolicy
from sb3_hodgeflow.hodge.gate import SHARPNESS, rms
from sb3_hodgeflow.learning.buffers import Transitions
from sb3_hodgeflow.learning.networks import best_levels, value_of
from sb3_hodgeflow.learning.optimization import GuardedSteps
from sb3_hodgeflow.learning.potential import QStatistics
from sb3_hodgeflow.runtime.memory import Memory


class HFPS(LogLearner):
    """HodgeFlow Policy Search (Zhang, Tang and Lan).

    A DQN in which a potential network splits each TD error into an integrable part and a residual, and a gate
    mixes the integrable part into the Q update. It takes every argument of SB3's ``DQN``, and these:

    :param topo_weight: λ_max in [0, 1]. At 0 the potential is trained and logged, but does not steer Q
    :param gate_power: p in λ = λ_max q^p, where q is the quality of the fit. 0 gives a fixed mix
    :param td_clip: Δ_max, the bound on the TD error and on its integrable part
    :param potential_steps: K, the potential's gradient steps on each minibatch. At 0 there is no potential update
    :param potential_learning_rate: a float, a schedule or ``"lin_<rate>"``. ``None`` follows ``learning_rate``
    :param max_rescale: cap, of at least 1, on the factor that restores the TD error's norm after mixing
    :param differential: ``"plain"`` (u′ − u), ``"de_rham"`` (u′ − γ u) or ``"bellman"`` (γ u′ − u)
    :param double_q: choose the next action with the online network (Double Q-learning)
    :param fused: ``"auto"`` uses the compiled update where it applies, ``True`` demands it, ``False`` uses autograd
    :param memory: ``None``, the length of a window of past steps, or a :class:`Memory`
    :param normalize: standardise each input, and centre and scale the reward, with statistics kept in the model
    :param action_levels: levels for each dimension of a ``Box`` action, the bounds included
    :param action_degree: for actions that are amounts: Q is a polynomial of this degree across each dimension's levels
    :param exploration_hold: the most steps for which a random action is held
    """

    algorithm_name = "HFPS"
    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": MlpPolicy,
        "CnnPolicy": CnnPolicy,
        "MultiInputPolicy": MultiInputPolicy,
    }

    def _update(self, batch: Transitions, steps: GuardedSteps) -> QStatistics:
        """One update, with autograd. ``fused/update.py`` computes the same."""
        policy, actions = self.policy, self.policy.actions

        # The TD error: δ = r + γ (1 − terminated) Q_target(s′, best action) − Q(s, a).
        outputs = policy.q_net(batch.observations)
        q_values = value_of(outputs, batch.actions, actions)
        with th.no_grad():
            target = policy.q_net_target(batch.next_observations)
            best = best_levels(policy.q_net(batch.next_observations) if self.double_q else target, actions)
            ahead = batch.discounts * (1 - batch.terminated) * value_of(target, best, actions)
            td_error = batch.rewards + ahead - q_values
        steps.require_finite("TD error", td_error)

        # Clip it. Then fit the potential to it, and gate its integrable part in.
        effective, statistics = td_error.clamp(-self.td_clip, self.td_clip), None
        if self.gate is not None:
            effective, statistics = self.gate(
                td_error, batch.observations, batch.next_observations, batch.discounts, batch.terminated, steps
            )

        # Step Q. This has the gradient of ½ mean (Q − stop_gradient(Q + δ_eff))², without the rounding of Q + δ_eff.
        loss = -(effective * q_values).mean()
        if self._conservatism:  # From a log: the cross-entropy of the logged action, in each dimension.
            dimensions = (SHARPNESS * outputs).split(actions.levels.tolist(), dim=1)
            log_chances = th.cat([dimension.log_softmax(dim=1) for dimension in dimensions], dim=1)
            loss = loss - self._conservatism / SHARPNESS * value_of(log_chances, batch.actions, actions).mean()
        steps.step(policy.optimizer, loss, "Q-network")
        return QStatistics(0.5 * rms(effective) ** 2, statistics, (td_error.abs() > self.td_clip).float().mean())

    _compiled_update = _update

    # The arguments are spelt out, rather than passed on as **kwargs, for editors and help().
    def __init__(
        self,
        policy: str | type[MlpPolicy],
        env: GymEnv | str,
        learning_rate: float | Schedule | str = 3e-4,
        buffer_size: int = 100_000,
        learning_starts: int = 1000,
        batch_size: int = 64,
        tau: float = 1.0,
        gamma: float = 0.99,
        train_freq: int | tuple[int, str] = 4,
        gradient_steps: int = 1,
        replay_buffer_class: type[ReplayBuffer] | None = None,
        replay_buffer_kwargs: dict[str, Any] | None = None,
        optimize_memory_usage: bool = False,
        n_steps: int = 1,
        target_update_interval: int = 1000,
        exploration_fraction: float = 0.1,
        exploration_initial_eps: float = 1.0,
        exploration_final_eps: float = 0.05,
        max_grad_norm: float = 10,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        *,
        topo_weight: float = 0.5,
        gate_power: float = 2.0,
        td_clip: float = 10.0,
        potential_steps: int = 1,
        potential_learning_rate: float | Schedule | str | None = None,
        max_rescale: float = 2.0,
        differential: str = "plain",
        double_q: bool = False,
        fused: bool | Literal["auto"] = "auto",
        memory: Memory | int | None = None,
        normalize: bool = False,
        action_levels: int | Sequence[int] = 7,
        action_degree: int | Sequence[int | None] | None = None,
        exploration_hold: int = 1,
    ) -> None:
        self.topo_weight, self.gate_power, self.max_rescale = topo_weight, gate_power, max_rescale
        self.td_clip, self.differential, self.double_q, self.fused = td_clip, differential, double_q, fused
        self.potential_steps, self.potential_learning_rate = potential_steps, potential_learning_rate
        self.memory, self.normalize, self.action_levels = memory, normalize, action_levels
        self.action_degree, self.exploration_hold = action_degree, exploration_hold
        super().__init__(
            policy, env, learning_rate, buffer_size, learning_starts, batch_size, tau, gamma, train_freq,
            gradient_steps, replay_buffer_class, replay_buffer_kwargs, optimize_memory_usage, n_steps,
            target_update_interval, exploration_fraction, exploration_initial_eps, exploration_final_eps,
            max_grad_norm, stats_window_size, tensorboard_log, policy_kwargs, verbose, seed, device, _init_setup_model,
        )  # fmt: skip
