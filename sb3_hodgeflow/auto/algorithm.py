"""``AutoHFPS``: several learners share one buffer and take turns, until one is left."""

import copy
from collections.abc import Sequence
from typing import Any, TypeVar

from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import GymEnv

from sb3_hodgeflow.auto import plans
from sb3_hodgeflow.auto.contest import Contest
from sb3_hodgeflow.hfps import MlpPolicy, MultiInputPolicy
from sb3_hodgeflow.learning.potential import QStatistics
from sb3_hodgeflow.learning.spaces import describe_observations, has_images

# Arguments that say how a model runs, and not what it learns.
_NOT_CHOICES = {"seed", "verbose", "device", "tensorboard_log", "stats_window_size", "_init_setup_model"}
# A potential that only serves the logs is fitted on one update in this many.
_MONITOR_INTERVAL = 16
# The run that a model from a log is set up for.
_RUN_AFTER_A_LOG = 30_000

Self = TypeVar("Self", bound="AutoHFPS")


class AutoHFPS(Contest):
    """HFPS with nothing to tune. It finds out how much memory the task needs, its horizon and its targets' length.

    It takes the arguments of ``HFPS`` by keyword. Those that are given are fixed, and the rest are chosen. The
    potential steers the update only if ``topo_weight`` is given.
    """

    algorithm_name = "AutoHFPS"

    _updates_unmonitored = _MONITOR_INTERVAL
    _run_start = 0

    def __init__(self, policy: str | type[MlpPolicy], env: GymEnv | str, **arguments: Any) -> None:
        self._given = sorted(arguments.keys() - _NOT_CHOICES)
        self._reasons = []
        chosen = {**plans.SHARED, **plans.FAVOURITE._asdict()}
        chosen["potential_steps"] = int(bool(arguments.get("topo_weight")))
        network = {**plans.NETWORK, **(arguments.pop("policy_kwargs", None) or {})}
        # As a class, which SB3 does not hold against a Dict: here one name serves every space.
        kind: Any = self._get_policy_from_name(policy) if isinstance(policy, str) else policy
        super().__init__(kind, env, **{**chosen, **arguments}, policy_kwargs=network)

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
        if space is not None and not self.num_timesteps:
            self._choose({"buffer_size": plans.buffer_size(describe_observations(space).width)})
        super()._setup_model()

    def _apply_overrides(self, names: set[str]) -> None:
        self._given = sorted({*self._given, *(names & self._argument_names()) - _NOT_CHOICES})
        if "topo_weight" in names and "potential_steps" not in self._given:
            self.potential_steps = int(self.topo_weight > 0)
        super()._apply_overrides(names)

    def _setup_learn(self, total_timesteps: int, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        if self._race is None and not self._decided and total_timesteps:
            if not self._knows_a_log:
                self._set_for_the_run(total_timesteps)
            self._open_race(total_timesteps)
        finished = self.num_timesteps >= self._total_timesteps
        result = super()._setup_learn(total_timesteps, *args, **kwargs)
        if "learning_rate" not in self._given and (finished or not self.num_timesteps):
            self._run_start = self.num_timesteps
        return result

    def _update_current_progress_remaining(self, num_timesteps: int, total_timesteps: int) -> None:
        # Each run lowers the rate anew. Over the total, the rate of a short further run would be almost zero.
        super()._update_current_progress_remaining(num_timesteps - self._run_start, total_timesteps - self._run_start)

    def _set_for_the_run(self, total_timesteps: int) -> None:
        frequency, unit = self.train_freq  # type: ignore[misc]
        given = frequency if "train_freq" in self._given and unit.value == "step" else None  # type: ignore[union-attr]
        self._choose(plans.for_the_run(total_timesteps, self.n_envs, given))
        self._convert_train_freq()

    def _choose(self, settings: dict[str, Any]) -> None:
        vars(self).update({name: value for name, value in settings.items() if name not in self._given})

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

    @classmethod
    def from_log(
        cls: type[Self],
        log: Any,
        seed: int | None = None,
        *,
        n_updates: float | None = None,
        residual_pessimism: float = 0.0,
        progress_bar: bool = True,
        **arguments: Any,
    ) -> Self:
        """A model that has learned from a log alone. Its actions are in the plant's units, inside the logged range.

        The keywords are those of :meth:`pretrain` and of the constructor.
        """
        from sb3_hodgeflow.offline import _training

        effort = _training.Effort.checked(n_updates, residual_pessimism, progress_bar)
        survey = _training.survey_of(log)
        model = _training.model_for(cls, survey, {**arguments, "seed": seed})
        model._learn_from(survey, effort)
        return model

    def _learn_from(self, survey: Any, effort: Any) -> None:
        """The log makes the choices. On an environment, a race then decides only between kinds of target."""
        from sb3_hodgeflow.offline import _training

        self._set_for_the_run(_RUN_AFTER_A_LOG)
        self._choose({"gradient_steps": 2 * self.gradient_steps, "learning_rate": plans.RATE_AFTER_A_LOG})
        self._choose(_training.choices_for(survey, self))
        self._setup_lr_schedule()
        self._new_policy()
        self._create_aliases()
        stage, self._reasons = _training.train(self, survey, effort)
        self._choose({"n_steps": stage.n_steps, "td_clip": stage.later_td_clip})
