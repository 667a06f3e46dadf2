"""Who acts next, and who drops out. Saved models record this module's path."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

#: A shorter run leaves the race undecided, for a later ``learn`` to finish.
SHORTEST_RACE = 10_000
# As shares of the race's horizon: when scoring starts, when the last but one must be out, and when the race ends.
_SCORING, _CUTS, _END = 0.2, (0.45, 0.33), 0.6
_FEWEST_ROUNDS = 2
# In standard errors of the paired difference: the lead that unseats the favourite, and the lag that ends a run early.
_CLEAR_LEAD, _HOPELESS = 1.0, 5.0


@dataclass
class Race:
    """Learners, known by their numbers, take turns at episodes. A round gives each of them one turn, from one seed.

    :param horizon: the steps of the run that the race is timed for
    """

    horizon: int
    n_envs: int
    running: list[int]
    steps: int = 0
    leader: int = 0
    #: Whether an episode has ever ended. Until then the environment is not reset, and turns are short.
    episodic: bool = False
    seed: int = 0
    #: The learners that have yet to finish their turns in this round, the acting one first.
    queue: list[int] = field(default_factory=list)
    scored: bool = False
    rounds: list[dict[int, list[float]]] = field(default_factory=list)
    _round: dict[int, list[float]] = field(default_factory=dict)
    _returns: list[float] = field(default_factory=list)
    _unfinished: list[int] = field(default_factory=list)  # The environments that are still in this turn's episode.
    _length: int = 0

    @property
    def in_turn(self) -> bool:
        return bool(self._unfinished)

    def start_turn(self) -> int:
        """Start the next turn, or an interrupted one afresh, and say whose it is."""
        if not self.queue:
            self.queue, self.seed = np.random.permutation(self.running).tolist(), int(np.random.randint(2**31 - 10**6))
            self.scored, self._round = self.steps >= _SCORING * self.horizon, {}
        self._returns, self._unfinished, self._length = [0.0] * self.n_envs, list(range(self.n_envs)), 0
        return self.queue[0]

    def for_environments(self, n_envs: int) -> "Race":
        """The same race, with the round in progress forgotten."""
        return replace(self, n_envs=n_envs, queue=[], _unfinished=[])

    def interrupt(self) -> None:
        self._unfinished = []

    def record(self, rewards: list[float], dones: list[bool]) -> bool:
        """Count one step of every environment. True if it completes a scored round."""
        self.steps, self._length = self.steps + self.n_envs, self._length + 1
        for env in self._unfinished:
            self._returns[env] += rewards[env]
        if True in dones:
            self.episodic, self._unfinished = True, [env for env in self._unfinished if not dones[env]]
        longest = max(self.horizon // (40 if self.episodic else 200) // self.n_envs, 500 if self.episodic else 100)
        if self._unfinished and self._length < longest:
            return False
        self._unfinished, self._round[self.queue.pop(0)] = [], self._returns
        if complete := self.scored and not self.queue:
            self.rounds.append(self._round)
        return complete

    def judge(self) -> list[int]:
        """Name a leader by the recent rounds, and return the learners that drop out."""
        if len(self.rounds) < _FEWEST_ROUNDS:
            return []
        means, favourite = {who: self.mean(who) for who in self.running}, self.running[0]
        best = max(means, key=means.__getitem__)
        self.leader = best if self._lead(best, favourite) > _CLEAR_LEAD else favourite
        progress = self.steps / self.horizon
        if progress >= _END:
            staying = [self.leader]
        else:
            others = sorted(self.running[1:], key=means.__getitem__, reverse=True)
            places = 1 + sum(progress < cut for cut in _CUTS) if progress >= min(_CUTS) else len(others)
            hopeless = [who for who in others[1:] if len(self.rounds) >= 8 and self._lead(best, who) > _HOPELESS]
            staying = [favourite, *(who for who in others[:places] if who not in hopeless)]
        out = [who for who in self.running if who not in staying]
        self.running = [who for who in self.running if who in staying]
        return out

    def recent(self, who: int) -> np.ndarray:
        """A learner's returns in the later half of the rounds."""
        return np.concatenate([scores[who] for scores in self.rounds[-max(len(self.rounds) // 2, 4) :]])

    def mean(self, who: int) -> float:
        return float(self.recent(who).mean())

    def _lead(self, who: int, over: int) -> float:
        differences = self.recent(who) - self.recent(over)
        error, mean = differences.std(ddof=1) / math.sqrt(len(differences)), differences.mean()
        return float(mean / error) if error else math.inf * (mean > 0 or -1)
