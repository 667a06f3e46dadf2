"""``AutoHFPS``: several learners share one buffer and take turns, until one is left."""

import copy
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import GymEnv

from sb3_hodgeflow.auto import plans
from sb3_hodgeflow.auto.contest import Contest
from sb3_hodgeflow.common.q_learner import QStatistics
from sb3_hodgeflow.common.spaces import has_images
from sb3_hodgeflow.hfps import HFPS, MlpPolicy, MultiInputPolicy

# Arguments that say how a model runs, and not what it learns.
_NOT_CHOICES = {"seed", "verbose", "device", "tensorboard_log", "stats_window_size", "_init_setup_model"}
# A potential that only serves the logs is fitted on one update in this many.
_MONITOR_INTERVAL = 16


class AutoHFPS(Contest):
    """HFPS with nothing to tune. It finds out how much memory the task needs, its horizon and its targets' length.

    It takes the arguments of ``HFPS`` by keyword. Those that are given are fixed, and the rest are chosen. The
    potential steers the update only if ``topo_weight`` is given.
    """

    algorithm_name = "AutoHFPS"

    _updates_unmonitored = _MONITOR_INTERVAL

    def __init__(self, policy: str | type[MlpPolicy], env: GymEnv | str, **arguments: Any) -> None:
        self._given = sorted(arguments.keys() - _NOT_CHOICES)
        self._reasons = []
        chosen = {**plans.SHARED, **plans.entrants(0, {})[0]._asdict()}
        chosen["potential_steps"] = int(bool(arguments.get("topo_weight")))
        network = {**plans.NETWORK, **(arguments.pop("policy_kwargs", None) or {})}
        super().__init__(policy, env, **{**chosen, **arguments}, policy_kwargs=network)

    @property
    def choices(self) -> dict[str, Any]:
        """The settings of the learner that leads, or has won, as arguments for ``HFPS``."""
        names = {*plans.SHARED, *plans.Plan._fields, *plans.for_the_run(1, 1, None), *self._given, "policy_kwargs"}
        choices = {name: getattr(self, name) for name in sorted(names)}
        frequency, unit = choices["train_freq"]
        choices["train_freq"] = frequency if unit.value == "step" else (frequency, unit.value)
        return copy.deepcopy(choices)

    def _setup_model(self) -> None:
        space = getattr(self, "observation_space", None)
        if space is not None and has_images(space):
            raise ValueError(f'AutoHFPS does not take images, and got {space}. Use HFPS("CnnPolicy", env)')
        if isinstance(space, spaces.Dict) and self.policy_class is MlpPolicy:
            self.policy_class = MultiInputPolicy
        super()._setup_model()

    def _apply_overrides(self, names: set[str]) -> None:
        self._given = sorted({*self._given, *(names & self._argument_names()) - _NOT_CHOICES})
        if "topo_weight" in names and "potential_steps" not in self._given:
            self.potential_steps = int(self.topo_weight > 0)
        super()._apply_overrides(names)

    def _setup_learn(self, total_timesteps: int, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        if self._race is None and not self._decided and total_timesteps:
            frequency, unit = self.train_freq  # type: ignore[misc]
            given = frequency if "train_freq" in self._given and unit.value == "step" else None  # type: ignore[union-attr]
            for name, value in plans.for_the_run(total_timesteps, self.n_envs, given).items():
                if name not in self._given:
                    setattr(self, name, value)
            self._convert_train_freq()
            self._open_race(total_timesteps)
        return super()._setup_learn(total_timesteps, *args, **kwargs)

    def _run_updates(self, gradient_steps: int, batch_size: int) -> Sequence[QStatistics]:
        self._updates_unmonitored += gradient_steps
        if self._updates_unmonitored < _MONITOR_INTERVAL or self.potential_steps or "potential_steps" in self._given:
            return super()._run_updates(gradient_steps, batch_size)
        self._updates_unmonitored, self.potential_steps = 0, 1
        try:
            monitored = super()._run_updates(1, batch_size)
        finally:
            self.potential_steps = 0
        return [*monitored, *super()._run_updates(gradient_steps - 1, batch_size)]

    def _adopt(self, model: HFPS, choices: dict[str, Any], reasons: list[str]) -> None:
        """Take over the policy of a model that was built with ``choices``, in place of a race."""
        vars(self).update(choices, _race=None, _decided=True, _rivals=SimpleNamespace(), _reasons=list(reasons))
        self._given = sorted({*self._given, *choices.keys() - plans.SHARED.keys() - _NOT_CHOICES})
        self._check_hyperparameters()
        self._setup_lr_schedule()
        self._take_policy(model.policy)
