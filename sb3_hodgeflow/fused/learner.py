"""Chooses between the fused update and autograd, and notices when the choice has to be made again."""

from typing import Any, Literal

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from sb3_hodgeflow._checks import check_choice
from sb3_hodgeflow.common.q_learner import QLearner
from sb3_hodgeflow.common.td_learner import Statistics
from sb3_hodgeflow.fused.support import find_obstacle
from sb3_hodgeflow.fused.threads import one_thread
from sb3_hodgeflow.fused.update import FusedUpdate


class FusedQLearner(QLearner):
    """A Q-learner that acts and learns in NumPy, on the memory of its PyTorch networks, where it can.

    :param fused: ``"auto"`` uses the fused update where it applies, ``True`` demands it, ``False`` uses autograd
    """

    _fused_update: FusedUpdate | None = None
    _reported_obstacle: str | None = None

    def __init__(self, *args: Any, fused: bool | Literal["auto"] = "auto", **kwargs: Any) -> None:
        self.fused = fused
        super().__init__(*args, **kwargs)

    @property
    def uses_fused(self) -> bool:
        """Whether the next update will take the fused path."""
        return self._current_update() is not None

    def _setup_model(self) -> None:
        super()._setup_model()
        self._choose_path()

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        self._choose_path()
        return super()._setup_learn(*args, **kwargs)

    def _choose_path(self) -> None:
        self._fused_update = None
        if not check_choice("fused", self.fused, ("auto", True, False)):
            return
        obstacle = find_obstacle(self)
        if obstacle is None:
            self._fused_update = FusedUpdate(self.policy)
        elif self.fused != "auto":
            raise ValueError(f"fused=True cannot be used, because {obstacle}. Pass fused='auto' or fused=False")
        elif self.verbose >= 1 and obstacle != self._reported_obstacle:
            print(f"Using autograd instead of the fused update, because {obstacle}")
        self._reported_obstacle = obstacle

    def _current_update(self) -> FusedUpdate | None:
        update = self._fused_update
        stale = self.fused is True if update is None else not (self.fused and update.is_current(self))
        if stale:
            self._choose_path()
        return self._fused_update

    def _greedy(self, observation: Any, state: Any, episode_start: Any) -> tuple[np.ndarray, Any]:
        update = self._fused_update
        if update is not None and update.can_act(self.policy):
            actions = update.act(observation)
            if actions is not None:
                return actions, state
        return super()._greedy(observation, state, episode_start)

    def _choose_actions(self, learning_starts: int, n_envs: int) -> tuple[np.ndarray, np.ndarray]:
        update = self._fused_update
        shortcut = n_envs == 1 and self.num_timesteps >= learning_starts and self._predicts_as_usual()
        if not (shortcut and update is not None and update.holds_weights()):
            return super()._choose_actions(learning_starts, n_envs)
        actions = self._explore(update.act_once(self._last_obs, self.num_timesteps), self.exploration_rate)
        return actions, actions

    def _predicts_as_usual(self) -> bool:
        return getattr(self.predict, "__func__", None) is QLearner.predict

    def _update_target(self) -> None:
        if (update := self._current_update()) is None:
            super()._update_target()
        else:
            update.update_target(self.tau)

    def _run_updates(self, gradient_steps: int, batch_size: int) -> list[Statistics]:
        if (update := self._current_update()) is None:
            return super()._run_updates(gradient_steps, batch_size)
        # A value that is not finite raises its own error, which NumPy's warnings would only precede.
        with one_thread(), np.errstate(all="ignore"):
            return [update.update(self, batch_size) for _ in range(gradient_steps)]

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_fused_update", "_reported_obstacle"]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_fused_update": None}  # A copy's arrays would not be views of its networks.
