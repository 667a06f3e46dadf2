"""What every Q-learner here shares: exploration, the target network and the update with autograd."""

import inspect
import warnings
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, Schedule
from stable_baselines3.common.utils import ConstantSchedule, LinearSchedule, polyak_update

from sb3_hodgeflow._checks import check_choice, check_count, check_range
from sb3_hodgeflow.common.optimization import GuardedSteps
from sb3_hodgeflow.common.policies import QCnnPolicy, QMultiInputPolicy, QPolicy
from sb3_hodgeflow.common.replay import as_transitions
from sb3_hodgeflow.common.spaces import map_observations
from sb3_hodgeflow.common.td_learner import Potentials, Statistics, TDLearner
from sb3_hodgeflow.hodge.gate import rms


class QLearner(TDLearner, DQN):  # type: ignore[misc]
    """DQN with the paper's defaults. It takes the arguments of SB3's ``DQN``, and ``double_q``.

    :param double_q: choose the next action with the online network (Double Q-learning)
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": QPolicy,
        "CnnPolicy": QCnnPolicy,
        "MultiInputPolicy": QMultiInputPolicy,
    }
    policy: Any
    action_space: spaces.Discrete

    #: Clipping the TD error at 1 gives the gradient of DQN's Huber loss.
    td_clip: float = 1.0

    def __init__(
        self,
        policy: str | type[QPolicy],
        env: GymEnv | str,
        learning_rate: float | Schedule = 3e-4,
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
        double_q: bool = False,
    ) -> None:
        arguments = dqn_arguments(locals())
        self.double_q = double_q
        self._steps_since_target_update = 0
        # Length of the run that began the exploration schedule. Continued runs keep to it.
        self._exploration_horizon = 0
        super().__init__(**arguments)

    def _check_hyperparameters(self) -> None:
        super()._check_hyperparameters()
        self.target_update_interval = check_count("target_update_interval", self.target_update_interval)
        self.exploration_fraction = check_range("exploration_fraction", self.exploration_fraction, 0, 1)
        self.exploration_initial_eps = check_range("exploration_initial_eps", self.exploration_initial_eps, 0, 1)
        self.exploration_final_eps = check_range("exploration_final_eps", self.exploration_final_eps, 0, 1)
        self.double_q = bool(check_choice("double_q", self.double_q, (False, True)))

    def _setup_model(self) -> None:
        super()._setup_model()
        self._create_aliases()
        self.exploration_schedule = (
            LinearSchedule(self.exploration_initial_eps, self.exploration_final_eps, self.exploration_fraction)
            if self.exploration_fraction > 0
            else ConstantSchedule(self.exploration_final_eps)
        )

    @classmethod
    def load(cls, *args: Any, **kwargs: Any) -> Any:
        """Load a trusted model: the format unpickles. Keywords other than SB3's override the saved settings."""
        model = super().load(*args, **kwargs)
        if {"exploration_fraction", "exploration_initial_eps", "exploration_final_eps"} & kwargs.keys():
            model._update_exploration_rate()
        return model

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "exploration_schedule"]

    # Acting

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        total_timesteps, callback = super()._setup_learn(*args, **kwargs)
        if self.num_timesteps == 0:
            self._exploration_horizon = total_timesteps
            explored = self.exploration_fraction * total_timesteps
            if 0 < explored < self.learning_starts and self.exploration_initial_eps > self.exploration_final_eps:
                warnings.warn(
                    f"Exploration ends at step {explored:.0f}, before learning_starts={self.learning_starts}. "
                    "Raise exploration_fraction, lower learning_starts, or train for longer",
                    stacklevel=3,
                )
        self._update_exploration_rate()
        return total_timesteps, callback

    def _update_exploration_rate(self) -> None:
        if self._exploration_horizon > 0:
            remaining = max(1.0 - self.num_timesteps / self._exploration_horizon, 0.0)
            self.exploration_rate = self.exploration_schedule(remaining)

    def predict(
        self,
        observation: np.ndarray | dict[str, np.ndarray],
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """Return ε-greedy actions, or greedy ones if ``deterministic``, and the state."""
        actions, state = self._greedy(observation, state, episode_start)
        return (actions if deterministic else self._explore(actions, self.exploration_rate)), state

    def _greedy(self, observation: Any, state: Any, episode_start: Any) -> tuple[np.ndarray, Any]:
        return self.policy.predict(observation, state, episode_start, deterministic=True)

    def _explore(self, actions: np.ndarray, rate: float) -> np.ndarray:
        """Replace actions by random ones, with a coin for each environment."""
        for index in range(actions.size):
            if np.random.random() < rate:
                actions.flat[index] = self.action_space.start + np.random.randint(self.action_space.n)
        return actions

    def _choose_actions(self, learning_starts: int, n_envs: int) -> tuple[np.ndarray, np.ndarray]:
        if self.num_timesteps < learning_starts:
            actions = self._explore(np.empty(n_envs, dtype=np.int64), 1.0)
        else:
            actions, _ = self.predict(self._last_obs, deterministic=False)
        return actions, actions

    def _on_step(self) -> None:
        self._n_calls += 1
        self._steps_since_target_update += self.n_envs
        if self._steps_since_target_update >= self.target_update_interval:
            self._steps_since_target_update %= self.target_update_interval
            self._update_target()
        self._update_exploration_rate()
        self.logger.record("rollout/exploration_rate", self.exploration_rate)

    def _update_target(self) -> None:
        online, target = self.policy.q_net, self.policy.q_net_target
        polyak_update(online.parameters(), target.parameters(), self.tau)
        for source, copy in zip(online.buffers(), target.buffers(), strict=True):  # Such as BatchNorm's statistics.
            copy.copy_(source)

    # Learning

    def _update(self, batch_size: int, steps: GuardedSteps) -> Statistics:
        batch = as_transitions(self.replay_buffer.sample(batch_size, env=self._vec_normalize_env), self.gamma)
        q_values = self._taken(self.policy.q_net(batch.observations), batch.actions)
        with th.no_grad():
            online = self.policy.q_net(batch.next_observations) if self.double_q else None
            next_values = self._next_values(self.policy.q_net_target(batch.next_observations), online)
            td_error = batch.rewards + batch.discounts * (1 - batch.terminated) * next_values - q_values

        both = map_observations(lambda *parts: th.cat(parts), batch.observations, batch.next_observations)
        return self._step_q(
            q_values, td_error, lambda net: net(both).flatten().chunk(2), batch.discounts, batch.terminated, steps
        )

    def _taken(self, q_values: th.Tensor, actions: th.Tensor) -> th.Tensor:
        return q_values.gather(1, actions.long().view(-1, 1) - int(self.action_space.start)).flatten()

    @staticmethod
    def _next_values(target: th.Tensor, online: th.Tensor | None) -> th.Tensor:
        if online is None:
            return target.amax(dim=1)
        return target.gather(1, online.argmax(dim=1, keepdim=True)).flatten()

    def _step_q(
        self,
        q_values: th.Tensor,
        td_error: th.Tensor,
        potentials: Potentials,
        discounts: Any,
        terminated: th.Tensor,
        steps: GuardedSteps,
        weights: Any = 1.0,
    ) -> Statistics:
        """Clip the TD error, let the potential steer it if there is one, and step Q along it."""
        steps.require_finite("TD error", td_error)
        clipped = td_error.clamp(-self.td_clip, self.td_clip)
        effective, statistics = self._steer(clipped, potentials, discounts, terminated, steps)
        # The gradient of ½ mean (Q − stop_gradient(Q + δ_eff))², without the rounding of Q + δ_eff.
        steps.step(self.policy.optimizer, -(weights * effective * q_values).mean(), "Q-network")
        return {"train/loss": 0.5 * rms(effective) ** 2, **statistics}


def dqn_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    """Pick the arguments of SB3's ``DQN`` out of a constructor's ``locals()``."""
    return {name: arguments[name] for name in inspect.signature(DQN).parameters if name in arguments}
