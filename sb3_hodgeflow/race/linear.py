"""The entrant that is a linear regulator. It uses its turns to choose one, and to gather steps for its model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from sb3_hodgeflow._stored import stored
from sb3_hodgeflow.identify.linear import outline_of
from sb3_hodgeflow.identify.pairs import tolerances
from sb3_hodgeflow.identify.transitions import Transitions
from sb3_hodgeflow.identify.tuning import Played, Search
from sb3_hodgeflow.learning.buffers import TransitionBuffer
from sb3_hodgeflow.learning.learner import Blueprint, Lesson
from sb3_hodgeflow.learning.potential import QStatistics
from sb3_hodgeflow.learning.spaces import describe_actions, describe_observations
from sb3_hodgeflow.plant.objective import Goal
from sb3_hodgeflow.race.entrant import Score, Turn
from sb3_hodgeflow.race.players import AgentPlayer
from sb3_hodgeflow.race.steps import RecentSteps, recent_steps
from sb3_hodgeflow.runtime import Agent


@stored
@dataclass(eq=False)
class LinearEntrant:
    """It is its own record.

    :param seed: that of its first episode, from which the others count on
    """

    kind: ClassVar[str] = "linear"
    learner: ClassVar[None] = None

    search: Search
    seed: int | None = None

    @classmethod
    def starting(cls, steps: Transitions, goal: Goal, blueprint: Blueprint, budget: int) -> "LinearEntrant":
        """:param budget: the steps of the plant that its turns may take"""
        weighed = replace(goal, tolerance=tolerances(steps, goal.errors(steps.following)))
        seen, acted = describe_observations(blueprint.observation_space), describe_actions(blueprint.action_space)
        return cls(Search(outline_of(steps, weighed, seen, acted), [steps], budget))

    @property
    def dead_time(self) -> int:
        return self.search.outline.dead_time

    def __str__(self) -> str:
        return "is a linear regulator, designed on a fitted model"

    def learn(self, lesson: Lesson) -> Sequence[QStatistics]:
        return ()

    def next_turn(self, replay: TransitionBuffer, seed: int) -> Turn | None:
        self.seed = seed if self.seed is None else self.seed
        if (request := self.search.request()) is None:
            return None
        # A dither's episode is played once, so it takes the race's own seed.
        seed = seed if request.dither else self.seed + request.episode * replay.n_envs
        return Turn(AgentPlayer(request.agent, request.dither), seed)

    def end_turn(self, score: Score, replay: TransitionBuffer) -> None:
        steps = recent_steps(replay, score.rows)
        episodes = [self._played(steps, score, env) for env in range(replay.n_envs)]
        self.search.report(Transitions(*steps.by_environment()), episodes, score.rows * replay.n_envs)

    def _played(self, steps: RecentSteps, score: Score, env: int) -> Played:
        outline, length = self.search.outline, int(score.lengths[env])
        kept = max(length - (score.rows - len(steps.rewards)), 1)  # A small replay has lost the turn's first rows.
        moves = np.abs(np.diff(steps.actions[:kept, env], axis=0)) / outline.spans
        return Played(
            total=float(score.returns[env]),
            length=length,
            terminated=bool(score.terminated[env]),
            travel=float(moves.mean(axis=1).sum() / kept),
            breaches=float(outline.goal.breach(steps.next_observations[:kept, env]).any(axis=1).mean()),
            opening=float(steps.observations[0, env].sum()),
        )

    def agents(self) -> Sequence[Agent]:
        return self.search.finalists()

    def record(self) -> "LinearEntrant":
        return self

    def entrant(self, blueprint: Blueprint) -> "LinearEntrant":
        return self
