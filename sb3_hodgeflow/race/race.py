"""A race: its entrants take turns, and drop out until one is left."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sb3_hodgeflow._stored import stored
from sb3_hodgeflow.learning.buffers import TransitionBuffer
from sb3_hodgeflow.learning.learner import Blueprint, Learner
from sb3_hodgeflow.race.entrant import Entrant, Turn
from sb3_hodgeflow.race.levels import LevelsEntrant
from sb3_hodgeflow.race.standings import Standings
from sb3_hodgeflow.race.umpire import Umpire

#: A shorter run leaves the race undecided, for a later ``learn`` to finish.
SHORTEST_RACE = 10_000


@stored
@dataclass
class Race:
    """Until :meth:`enter`, one learner takes every turn.

    :param entrants: by their numbers. In a race that is :meth:`saved`, their records
    """

    umpire: Umpire
    standings: Standings
    entrants: dict[int, Any]
    entered: bool = False

    @classmethod
    def timed_for(cls, steps: int, first: Learner) -> "Race":
        return cls(Umpire(max(steps, SHORTEST_RACE)), Standings([0]), {0: LevelsEntrant(first)})

    def enter(self, entrants: Sequence[Entrant]) -> None:
        """Start the race proper. The first is the favourite."""
        self.entrants, self.entered = dict(enumerate(entrants)), True
        self.standings = Standings(list(self.entrants))
        self.umpire.interrupt()

    @property
    def leader(self) -> LevelsEntrant:
        return self.entrants[self.standings.leader]

    @property
    def rivals(self) -> list[Entrant]:
        return [entrant for who, entrant in self.entrants.items() if who != self.standings.leader]

    @property
    def is_over(self) -> bool:
        return self.entered and len(self.entrants) == 1

    def start_turn(self, replay: TransitionBuffer, starts: np.ndarray) -> Turn:
        """The next turn, or an interrupted one afresh. A scored turn waits for the episode in progress to end."""
        standings, umpire = self.standings, self.umpire
        turn = self.entrants[standings.next_up(umpire.progress)].next_turn(replay, standings.seed)
        self._was_episodic = umpire.episodic
        self._waiting = standings.scored and umpire.episodic and not starts.any()
        umpire.start_turn(len(starts))
        return turn if standings.scored and not self._waiting else turn._replace(seed=None)

    def count(self, replay: TransitionBuffer) -> list[str]:
        """Count the replay's newest row, and return sentences on what that decided."""
        standings = self.standings
        if (score := self.umpire.count(replay)) is None or self._waiting:
            return []
        if self.umpire.episodic != self._was_episodic:  # A whole episode and a stretch cannot be compared.
            standings.scored = False
        self.entrants[standings.queue[0]].end_turn(score, replay)
        return self._judge(replay) if standings.record(score.returns.tolist()) and self.entered else []

    def _judge(self, replay: TransitionBuffer) -> list[str]:
        standings, leader = self.standings, self.standings.leader
        out = standings.judge(self.umpire.progress)
        if standings.leader != leader:
            self.entrants[leader] = self.entrants.pop(leader)
        news = [
            f"Step {self.umpire.steps:,}: dropped the learner that {self.entrants.pop(who)}. Its recent return was "
            f"{standings.mean(who):.4g}, and the leader's {standings.mean(standings.leader):.4g}."
            for who in out
        ]
        if out:
            memories = [entrant.learner.policy.memory for entrant in self.entrants.values() if entrant.learner]
            for key in replay.summaries.keys() - {(memory.traces, memory.first) for memory in memories}:
                del replay.summaries[key]
        return news + [f"Chose the learner that {self.leader}."] * (bool(out) and self.is_over)

    def saved(self) -> "Race":
        """The race as plain data, without the leader, whose networks are the model's own."""
        records = {who: entrant.record() for who, entrant in self.entrants.items() if entrant is not self.leader}
        return replace(self, entrants=records)

    def resume(self, leader: Learner, blueprint: Blueprint, n_envs: int) -> None:
        """Undo :meth:`saved`."""
        rivals = {who: record.entrant(blueprint) for who, record in self.entrants.items()}
        self.entrants = {self.standings.leader: LevelsEntrant(leader), **rivals}
        self.umpire.interrupt()
        if any(len(returns) != n_envs for returns in self.standings.this_round.values()):
            self.standings.queue = []
