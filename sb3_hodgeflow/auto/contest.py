"""Runs a race inside one model.

The model's own attributes are the leader's, so at every moment it predicts, saves and exports as a plain ``HFPS``. A
rival is a record of the few attributes in which it differs, and these are swapped in while it acts or learns.
"""

import copy
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from sb3_hodgeflow.auto import plans
from sb3_hodgeflow.auto.lags import needed_window
from sb3_hodgeflow.auto.race import SHORTEST_RACE, Race
from sb3_hodgeflow.hfps import HFPS
from sb3_hodgeflow.learning.experience import Experience
from sb3_hodgeflow.learning.exploration import HeldActions

_OWN = (*plans.Plan._fields, "policy", "gate", "_path", "_view", "_last_state")
# The window is sized on at least this many steps. In a shorter run, one learner without memory learns alone.
_FEWEST_STEPS = 1000


class Contest(HFPS):
    """The base of ``AutoHFPS``, whose constructor sets ``_given`` and ``_reasons``."""

    _given: list[str]
    #: What was chosen and why, in plain sentences.
    _reasons: list[str]
    _race: Race | None = None
    _plans: list[plans.Plan] | None = None  # By the learners' numbers, once the first steps have sized the window.
    _decided = False
    _rivals: SimpleNamespace  # By "n" and the learner's number: SB3 saves what it can reach through attributes.

    # The learners

    def _setup_model(self) -> None:
        super()._setup_model()
        self._rivals = SimpleNamespace()
        if self._race is not None and self._plans is not None:
            for who in self._race.running:
                if who != self._race.leader:
                    self._add_rival(who)
            if self._race.n_envs != self.n_envs:
                self._race = self._race.for_environments(self.n_envs)

    def _add_rival(self, who: int) -> SimpleNamespace:
        assert self._plans is not None
        rival = SimpleNamespace(**dict.fromkeys(_OWN) | self._plans[who]._asdict())
        self._as(rival, self._new_policy)
        setattr(self._rivals, f"n{who}", rival)
        return rival

    def _new_policy(self) -> None:
        arguments = self._policy_arguments()
        self._take_policy(self.policy_class(self.observation_space, self.action_space, self.lr_schedule, **arguments))

    def _take_policy(self, policy: Any) -> None:
        self.policy, self._view, self._last_state = policy.to(self.device), None, None
        self._renew_gate()
        self._choose_path()

    def _swap(self, rival: SimpleNamespace) -> None:
        ours, theirs = vars(self), vars(rival)
        for name in _OWN:
            ours[name], theirs[name] = theirs[name], ours.get(name)

    def _as(self, rival: SimpleNamespace, method: Callable[..., Any], *arguments: Any) -> Any:
        """Call one of the model's methods as that rival."""
        self._swap(rival)
        try:
            return method(*arguments)
        finally:
            self._swap(rival)

    def _for_each_rival(self, method: Callable[..., Any], *arguments: Any) -> None:
        for rival in vars(self._rivals).values():
            self._as(rival, method, *arguments)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_rivals"]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        own, variables = super()._get_torch_save_params()
        return [*own, *(f"_rivals.{rival}.{name}" for rival in vars(self._rivals) for name in own)], variables

    def __getstate__(self) -> dict[str, Any]:
        bare = {"_path": None, "_view": None}
        rivals = {name: SimpleNamespace(**vars(rival) | bare) for name, rival in vars(self._rivals).items()}
        return {**super().__getstate__(), "_rivals": SimpleNamespace(**rivals)}

    def _apply_overrides(self, names: set[str]) -> None:
        super()._apply_overrides(names)
        fixed = {name: getattr(self, name) for name in names & {*plans.Plan._fields} - {"memory"}}
        self._plans = self._plans and [plan._replace(**fixed) for plan in self._plans]
        for rival in vars(self._rivals).values():
            vars(rival).update(fixed)

    # Everyone learns from every step.

    def train(self, gradient_steps: int, batch_size: int | None = None) -> None:
        super().train(gradient_steps, batch_size)
        self._for_each_rival(self._train_unlogged, int(gradient_steps), int(batch_size or self.batch_size))

    def _train_unlogged(self, gradient_steps: int, batch_size: int) -> None:
        self._set_learning_rates()
        HFPS._run_updates(self, gradient_steps, batch_size)

    def _update_target(self) -> None:
        super()._update_target()
        self._for_each_rival(super()._update_target)

    def _trust(self, trusted: bool) -> None:
        super()._trust(trusted)
        self._for_each_rival(super()._trust, trusted)

    # The race

    def _open_race(self, total_timesteps: int) -> None:
        self._race = Race(max(total_timesteps, SHORTEST_RACE), self.n_envs, [0])

    def _say(self, sentence: str) -> None:
        self._reasons.append(sentence)
        if self.verbose >= 1:
            print(f"AutoHFPS: {sentence}")

    def _window_needed(self, race: Race) -> int:
        """From the steps so far, which were random."""
        if "memory" in self._given or not self.replay_buffer.size():
            return 0
        window = min(needed_window(self.replay_buffer, self.policy.inputs), self.buffer_size // self.n_envs // 4)
        found = f"values from up to {window} step{'s' * (window > 1)} back" if window else "no earlier step"
        self._say(f"In the first {race.steps:,} steps, {found} helped to predict what came next.")
        return window

    def _enter_learners(self, race: Race) -> None:
        own = plans.Plan(*(getattr(self, name) for name in plans.Plan._fields))._replace(memory=self.policy.memory)
        fixed = {name: value for name, value in own._asdict().items() if name in self._given}
        if self._knows_a_log:
            self._plans = plans.after_a_log(own, fixed)
        else:
            self._plans = plans.entrants(self._window_needed(race), self.policy.actions, fixed)
        race.running, race.queue, race.rounds = list(range(len(self._plans))), [], []
        self.action_degree = self._plans[0].action_degree
        if own.memory != self._plans[0].memory:
            self.memory = self._plans[0].memory
            self._new_policy()
            self._create_aliases()
        for who in race.running[1:]:
            rival = self._add_rival(who)
            if self._knows_a_log:
                rival.policy.load_state_dict(self.policy.state_dict())
                rival.policy.optimizer.load_state_dict(copy.deepcopy(self.policy.optimizer.state_dict()))
        race.interrupt()

    def _choose_actions(self, learning_starts: int, n_envs: int) -> tuple[np.ndarray, np.ndarray]:
        if (race := self._race) is None:
            return super()._choose_actions(learning_starts, n_envs)
        if self._plans is None and race.steps >= max(learning_starts, _FEWEST_STEPS):
            self._enter_learners(race)
        if not race.in_turn:
            self._start_turn(race)
        if self._race is None or race.queue[0] == race.leader:
            return super()._choose_actions(learning_starts, n_envs)
        return self._as(getattr(self._rivals, f"n{race.queue[0]}"), super()._choose_actions, learning_starts, n_envs)

    def _start_turn(self, race: Race) -> None:
        who = race.start_turn()
        if self._plans is not None and len(race.running) == 1:
            self._race, self._decided, self._held = None, True, HeldActions()
        elif race.scored:  # Each learner meets the same episode, and the same random actions.
            self._held = HeldActions(race.seed)
            if race.episodic:
                self._restart_episodes(race.seed)
        if who == race.leader:
            self._catch_up()
        else:
            self._as(getattr(self._rivals, f"n{who}"), self._catch_up)

    def _restart_episodes(self, seed: int) -> None:
        assert self.env is not None
        super()._start_episodes()
        self.env.seed(seed)
        self._last_obs = self._checked_copy(self.env.reset(), "first observation from the environment")
        self._last_episode_starts = np.ones(self.n_envs, bool)
        if self._vec_normalize_env is not None:
            self._last_original_obs = self._vec_normalize_env.get_original_obs()

    def _catch_up(self) -> None:
        """Give the learner that takes over its memory of the episodes in progress."""
        self._last_state = None
        if self.policy.memory and not np.all(self._last_episode_starts) and self.replay_buffer.size():
            experience = self._experience()
            assert isinstance(experience, Experience)
            self._last_state = (experience.running_state()[None],)

    def _start_episodes(self) -> None:
        super()._start_episodes()
        if self._race is not None:
            self._race.interrupt()

    def _store_transition(self, replay_buffer: Any, buffer_action: Any, new_obs: Any, *outcome: Any) -> None:  # type: ignore[override]
        super()._store_transition(replay_buffer, buffer_action, new_obs, *outcome)
        if (race := self._race) is None:
            return
        rewards = replay_buffer.rewards[replay_buffer.pos - 1]  # As they were before any VecNormalize.
        if race.record(rewards.tolist(), outcome[1].tolist()) and self._plans is not None:
            self._judge(race, self._plans)

    def _judge(self, race: Race, entered: list[plans.Plan]) -> None:
        leader, out = race.leader, race.judge()
        if race.leader != leader:
            rival = vars(self._rivals).pop(f"n{race.leader}")
            self._swap(rival)
            setattr(self._rivals, f"n{leader}", rival)
            self._create_aliases()
        for who in out:
            delattr(self._rivals, f"n{who}")
            self._say(
                f"Step {race.steps:,}: dropped the learner that {entered[who]}. Its recent return was "
                f"{race.mean(who):.4g}, and the leader's {race.mean(race.leader):.4g}."
            )
        if out:
            in_use = {(plan.memory.traces, plan.memory.first) for plan in map(entered.__getitem__, race.running)}
            for key in self.replay_buffer.summaries.keys() - in_use:
                del self.replay_buffer.summaries[key]
        if out and len(race.running) == 1:
            self._say(f"Chose the learner that {entered[race.leader]}.")
