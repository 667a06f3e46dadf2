"""What a log shows before anything is trained on it: the memory that it needs, and which actions it tried."""

import warnings
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_hodgeflow.learning.buffers import TransitionBuffer
from sb3_hodgeflow.learning.experience import Experience
from sb3_hodgeflow.learning.spaces import check_observation_space, describe_actions, describe_observations
from sb3_hodgeflow.offline._memory import choose_memory, standardised
from sb3_hodgeflow.offline._networks import Networks
from sb3_hodgeflow.offline._runs import Runs, fill
from sb3_hodgeflow.offline._spaces import action_space_of
from sb3_hodgeflow.plant import Log, read_log
from sb3_hodgeflow.runtime.memory import Inputs

SHORTEST_LOG = 200
# A longer log is surveyed on a sample of stretches.
_MOST_STEPS, _MOST_CELLS, _LONGEST_RUN = 40_000, 4_000_000, 2000
# An action is a surprise if it is this share of the logged range away from the usual one.
_NEAR = 0.025
# With fewer surprises than this, the actions follow from the observations.
_FEW_SURPRISES = 0.05

HOW_TO_VARY = (
    "Record a log in which about one action in five is moved a little at random, as record(..., noise=0.2) does"
)
NO_SIGNAL = (
    "The reward never changes and no episode terminates, so the log does not show what is better or worse, and its "
    "controller can only be imitated. Record a reward that falls when the plant does badly."
)
ONLY_IMITATION = (
    "The logged actions follow almost exactly from the observations, so the log does not show what other actions "
    f"would do, and its controller can only be imitated. {HOW_TO_VARY}."
)


def read(source: Any) -> Log:
    """A log that can teach. What the reader dropped or guessed is told, unless the caller read it and can see that."""
    log = read_log(source)
    for warning in log.warnings if log is not source else ():
        warnings.warn(f"{log.source}: {warning}", stacklevel=4)
    _check(log)
    return log


def _check(log: Log) -> None:
    """Each error says what to record."""
    if log.action_space is None:
        raise ValueError(
            f"{log.source} has no actions. Record what the controller did at each step, or name that column: "
            'read_log(path, columns={"action": "valve"})'
        )
    if log.steps.rewards is None:
        raise ValueError(
            f"{log.source} has no rewards. Record how good each step was, such as minus its cost or its error, or "
            'name that column: read_log(path, columns={"reward": "profit"})'
        )
    if isinstance(log.action_space, spaces.Dict | spaces.Tuple):
        raise ValueError(f"{log.source} has actions of {log.action_space}: record them as one vector")
    check_observation_space(log.observation_space)
    runs = Runs.of(log)
    if (usable := np.count_nonzero(~runs.last | runs.terminated)) < SHORTEST_LOG:
        raise ValueError(
            f"{log.source} is too short: it has {usable:,} steps that end an episode or are followed by another, and "
            f"at least {SHORTEST_LOG} are needed. Record some 20,000 consecutive steps"
        )
    if not np.ptp(log.steps.actions, axis=0).any():
        names = ", ".join(repr(column.name) for column in log.action_columns[:10])
        raise ValueError(f"The action ({names}) never changes in {log.source}, so its effect is unknown. {HOW_TO_VARY}")


class Survey:
    """A sample of a log's steps, as ``states`` that hold enough of their past, with the ``outcomes`` that followed."""

    def __init__(self, log: Log) -> None:
        runs, action_space = Runs.of(log), action_space_of(log)
        seen, self.actions = describe_observations(log.observation_space), describe_actions(action_space, 2)
        size = min(_MOST_STEPS, _MOST_CELLS // (seen.width + self.actions.width))
        self.runs = runs = runs if runs.size <= size else runs.cut(_LONGEST_RUN).thinned(size)
        buffer = TransitionBuffer(runs.size + 1, log.observation_space, action_space, "cpu")
        fill(buffer, runs)

        before, after = (seen.encode(runs.observations(after=side)) for side in (False, True))
        self.outcomes = np.column_stack((after - before * seen.numeric, runs.rewards))
        self.memory = choose_memory(buffer, seen, self.actions, self.outcomes)
        inputs = Inputs(seen, self.actions, self.memory)
        experience = Experience(buffer, inputs, None)
        experience.prepare(1.0, 1)
        features = experience.features(np.arange(runs.size), after=False)
        self.states = np.where(inputs.numeric, standardised(features), features).astype(np.float32)
        self._held_out = np.arange(runs.size) * 20 // runs.size % 5 == 2

    def encode(self, actions: np.ndarray) -> np.ndarray:
        """Actions as a network reads them. One outside the logged space counts as the nearest inside."""
        known = self.actions
        actions = actions.clip(known.low, known.high)
        place = (actions - known.middle) / known.reach
        return 2 * place if known.continuous else np.hstack((2 * place, known.encode(actions.round()) / 2))

    @cached_property
    def _usual(self) -> np.ndarray:
        """What the logged controller usually does in each state: the median action, or a score for each choice."""
        known, fitted = self.actions, ~self._held_out
        taken = known.encode(self.runs.actions.clip(known.low, known.high))
        network = Networks(
            self.states[fitted], taken[fitted], 1, most_steps=700, beta=0.01 if known.continuous else 1.0
        )
        usual = network(self.states)[0]
        return known.middle + known.reach * usual if known.continuous else known.decode(known.best(usual))

    def _departures(self, actions: np.ndarray) -> np.ndarray:
        """How far each dimension is from the usual action: as a share of the range, or in choices."""
        gaps = actions - self._usual.reshape(actions.shape)
        return gaps / (2 * self.actions.reach) if self.actions.continuous else gaps

    @cached_property
    def surprises(self) -> float:
        """The share of held-out steps whose action was not the usual one."""
        return float((np.abs(self._departures(self.runs.actions)[self._held_out]) > _NEAR).any(axis=1).mean())

    @property
    def has_signal(self) -> bool:
        steps = self.runs.log.steps
        return bool(np.ptp(steps.rewards) or steps.terminated.any())  # type: ignore[arg-type]

    @property
    def why_only_imitate(self) -> list[str]:
        """Why the log cannot improve on its controller. Empty if it may."""
        return [ONLY_IMITATION] * (self.surprises < _FEW_SURPRISES) + [NO_SIGNAL] * (not self.has_signal)

    def untried(self, actions: np.ndarray) -> float:
        """The share of ``actions``, one for each state, that go further from the usual than the log's did."""
        known, rare = self.actions, _FEW_SURPRISES / 2 if self.surprises < _FEW_SURPRISES else 0.005
        low, high = np.quantile(self._departures(self.runs.actions), (rare, 1 - rare), axis=0)
        departures, slack = self._departures(actions), 2 * _NEAR * (2 * known.reach if known.continuous else 1)
        beyond = (departures < low - 2 * _NEAR) | (departures > high + 2 * _NEAR)
        for outside, ours, logged, allowed in zip(
            beyond.T, actions.T, self.runs.actions.T, np.broadcast_to(slack, len(low)), strict=True
        ):
            values = np.unique(logged)
            above = np.searchsorted(values, ours).clip(max=len(values) - 1)
            outside |= np.minimum(np.abs(values[above] - ours), np.abs(values[above - 1] - ours)) > allowed
        return float(beyond.any(axis=1).mean())
