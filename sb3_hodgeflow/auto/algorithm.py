"""``AutoHFPS``: several learners share one buffer and take turns, until one is left."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import GymEnv

from sb3_hodgeflow.auto import plans
from sb3_hodgeflow.auto.lags import needed_window
from sb3_hodgeflow.common.environment import reset_again
from sb3_hodgeflow.hfps import HFPS, MlpPolicy, MultiInputPolicy
from sb3_hodgeflow.learning.exploration import Exploration
from sb3_hodgeflow.learning.learner import Learner, Lesson
from sb3_hodgeflow.learning.potential import QStatistics
from sb3_hodgeflow.learning.spaces import describe_observations, has_images
from sb3_hodgeflow.race.entrant import Player
from sb3_hodgeflow.race.levels import LevelsEntrant
from sb3_hodgeflow.race.race import Race

# Arguments that say how a model runs, and not what it learns.
_NOT_CHOICES = {"seed", "verbose", "device", "tensorboard_log", "stats_window_size", "_init_setup_model"}
# A potential that only serves the logs is fitted on one update in this many.
_MONITOR_INTERVAL = 16
# The window is sized on at least this many steps. In a shorter run, one learner without memory learns alone.
_FEWEST_STEPS = 1000
# The run that a model from a log is set up for.
_RUN_AFTER_A_LOG = 30_000

Self = TypeVar("Self", bound="AutoHFPS")


class AutoHFPS(HFPS):
    """HFPS with nothing to tune. It finds out how much memory the task needs, its horizon and its targets' length.

    It takes the arguments of ``HFPS`` by keyword. Those that are given are fixed, and the rest are chosen. The
    potential steers the update only if ``topo_weight`` is given. Until its race ends, ``learner``, ``policy`` and the
    settings are the leader's.
    """

    algorithm_name = "AutoHFPS"

    _race: Race | None = None
    _player: Player
    _decided = False
    _updates_unmonitored = _MONITOR_INTERVAL
    _run_start = 0

    def __init__(self, policy: str | type[MlpPolicy], env: GymEnv | str, **arguments: Any) -> None:
        self._given = sorted(arguments.keys() - _NOT_CHOICES)
        self._reasons: list[str] = []
        chosen = {**plans.SHARED, **plans.FAVOURITE}
        chosen["potential_steps"] = int(bool(arguments.get("topo_weight")))
        network = {**plans.NETWORK, **(arguments.pop("policy_kwargs", None) or {})}
        # As a class, which SB3 does not hold against a Dict: here one name serves every space.
        kind: Any = self._get_policy_from_name(policy) if isinstance(policy, str) else policy
        super().__init__(kind, env, **{**chosen, **arguments}, policy_kwargs=network)

    @property
    def choices(self) -> dict[str, Any]:
        """The settings of the learner that leads, or has won, as arguments for ``HFPS``."""
        names = {*plans.SHARED, *plans.FAVOURITE, *plans.for_the_run(1, 1, None), *self._given, "policy_kwargs"}
        choices = {name: getattr(self, name) for name in sorted(names)}
        frequency, unit = choices["train_freq"]
        choices["train_freq"] = frequency if unit.value == "step" else (frequency, unit.value)
        return copy.deepcopy(choices)

    @property
    def reasons(self) -> list[str]:
        """What was chosen so far and why, in plain sentences."""
        return list(self._reasons)

    @property
    def decided(self) -> bool:
        """Whether the race has ended."""
        return self._decided

    def _say(self, sentence: str) -> None:
        self._reasons.append(sentence)
        if self.verbose >= 1:
            print(f"AutoHFPS: {sentence}")

    # Settings

    def _setup_model(self) -> None:
        space = getattr(self, "observation_space", None)
        if space is not None and has_images(space):
            raise ValueError(f'AutoHFPS does not take images, and got {space}. Use HFPS("CnnPolicy", env)')
        if isinstance(space, spaces.Dict) and self.policy_class is MlpPolicy:
            self.policy_class = MultiInputPolicy
        if space is not None and not self.num_timesteps:
            self._choose({"buffer_size": plans.buffer_size(describe_observations(space).width)})
        super()._setup_model()

    def _make_policy(self) -> None:
        super()._make_policy()
        if self._race is not None:
            self._race.resume(self.learner, self._blueprint(), self.n_envs)

    def _attributes(self) -> dict[str, Any]:
        return {**super()._attributes(), "_race": self._race and self._race.saved()}

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_player"]

    def _apply_overrides(self, names: set[str]) -> None:
        self._given = sorted({*self._given, *(names & self._argument_names()) - _NOT_CHOICES})
        self.configure(**{name: value for name, value in vars(self.settings).items() if name in names - {"memory"}})
        if "topo_weight" in names and "potential_steps" not in self._given:
            self.potential_steps = int(self.topo_weight > 0)
        super()._apply_overrides(names)

    def _given_names(self) -> set[str]:
        return set(self._given)

    def _setup_learn(self, total_timesteps: int, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        if self._race is None and not self._decided and total_timesteps:
            if not self._knows_a_log:
                self._set_for_the_run(total_timesteps)
            self._race = Race.timed_for(total_timesteps, self.learner)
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
        for name in settings.keys() - self._given:
            setattr(self, name, settings[name])

    # The race

    def _learners(self) -> list[Learner]:
        rivals = self._race.rivals if self._race is not None and hasattr(self, "learner") else ()
        return [*super()._learners(), *(rival.learner for rival in rivals if rival.learner)]

    def _teach(self, lesson: Lesson) -> Sequence[QStatistics]:
        """Everyone learns from every step. The leader's updates are the ones that are logged."""
        learner, monitored = self.learner, []
        self._updates_unmonitored += lesson.updates
        if self._updates_unmonitored >= _MONITOR_INTERVAL and not (
            self.potential_steps or "potential_steps" in self._given
        ):
            self._updates_unmonitored = 0
            with learner.using(potential_steps=1):
                monitored = learner.train(lesson._replace(updates=1))
        updates = monitored + learner.train(lesson._replace(updates=lesson.updates - len(monitored)))
        for rival in self._race.rivals if self._race is not None else ():
            rival.learn(lesson)
        return updates

    def _enter(self, race: Race) -> None:
        first, blueprint = self.learner, self._blueprint()
        own = replace(self.settings, memory=first.policy.memory)
        if self._knows_a_log:
            settings = plans.distinct(own, plans.AFTER_A_LOG, self._given)
        else:
            settings = plans.distinct(own, plans.entrants(self._window_needed(race), first.policy.actions), self._given)
        first.settings = settings[0]
        learners = [first if own.memory == settings[0].memory else self.learner_class(settings[0], blueprint)]
        learners += [self.learner_class(one, blueprint) for one in settings[1:]]
        if self._knows_a_log:
            for learner in learners[1:]:
                learner.set_parameters(first.parameters())
        race.enter([LevelsEntrant(learner) for learner in learners])
        self._follow(race)

    def _window_needed(self, race: Race) -> int:
        """From the steps so far, which were random."""
        if "memory" in self._given or not self.replay_buffer.size():
            return 0
        window = min(needed_window(self.replay_buffer, self.policy.inputs), self.buffer_size // self.n_envs // 4)
        found = f"values from up to {window} step{'s' * (window > 1)} back" if window else "no earlier step"
        self._say(f"In the first {race.umpire.steps:,} steps, {found} helped to predict what came next.")
        return window

    def _follow(self, race: Race) -> None:
        self.learner = race.leader.learner
        self.settings = self.learner.settings

    def _choose_actions(self, learning_starts: int, n_envs: int) -> tuple[np.ndarray, np.ndarray]:
        if (race := self._race) is not None:
            if not race.entered and race.umpire.steps >= max(learning_starts, _FEWEST_STEPS):
                self._enter(race)
            if not race.umpire.in_turn:
                self._start_turn(race)
        if self._race is None:
            return super()._choose_actions(learning_starts, n_envs)
        actions = self._player.act(self._last_obs, self._last_episode_starts, self._exploring(), self.num_timesteps)  # type: ignore[arg-type]
        return actions, actions

    def _start_turn(self, race: Race) -> None:
        replay, normalizer = self.replay_buffer, self._vec_normalize_env
        assert self._last_episode_starts is not None
        self._player, seed = race.start_turn(replay, self._last_episode_starts)
        if race.is_over:
            self._race, self._decided, self._exploration = None, True, Exploration()
            self._last_state = self.learner.state_after(replay, normalizer, self._last_episode_starts)
            return
        if seed is not None:  # Each entrant meets the same episode, and the same random actions.
            self._exploration = Exploration(seed)
            if race.umpire.episodic:
                self._restart_episodes(seed)
        self._player.take_over(replay, normalizer, self._last_episode_starts)

    def _restart_episodes(self, seed: int) -> None:
        assert self.env is not None
        super()._start_episodes()
        self.env.seed(seed)
        self._last_obs = self._checked_copy(reset_again(self.env), "first observation from the environment")
        self._last_episode_starts = np.ones(self.n_envs, bool)
        if self._vec_normalize_env is not None:
            self._last_original_obs = self._vec_normalize_env.get_original_obs()

    def _start_episodes(self) -> None:
        super()._start_episodes()
        if self._race is not None:
            self._race.umpire.interrupt()

    def _store_transition(self, replay_buffer: Any, *step: Any) -> None:  # type: ignore[override]
        super()._store_transition(replay_buffer, *step)
        if (race := self._race) is not None:
            for sentence in race.count(replay_buffer):
                self._say(sentence)
            if not race.umpire.in_turn:
                self._follow(race)

    # A start from a log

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
        from sb3_hodgeflow.offline import training

        effort = training.Effort.checked(n_updates, residual_pessimism, progress_bar)
        survey = training.survey_of(log)
        read = survey.runs.log
        model = cls._for_spaces(read.observation_space, training.action_space_of(read), **arguments, seed=seed)
        model._learn_from(survey, effort, own_spaces=True)
        return model

    def _learn_from(self, survey: Any, effort: Any, own_spaces: bool = False) -> None:
        """The log makes the choices. On an environment, a race then decides only between kinds of target."""
        from sb3_hodgeflow.offline import training

        if own_spaces:
            self._check_can_learn_from_a_log()
            self._spaces_from_log, self._columns = True, training.columns_of(survey.runs.log)
        self._set_for_the_run(_RUN_AFTER_A_LOG)
        self._choose({"gradient_steps": 2 * self.gradient_steps, "learning_rate": plans.RATE_AFTER_A_LOG})
        self._choose(training.choices_for(survey, self.action_space, not self._spaces_from_log))
        self._setup_lr_schedule()
        self._make_policy()
        outcome = super()._learn_from(survey, effort)
        self._reasons = outcome.reasons
        self._choose({"n_steps": outcome.stage.n_steps, "td_clip": outcome.stage.later_td_clip})
