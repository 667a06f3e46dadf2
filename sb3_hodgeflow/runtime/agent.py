"""A trained agent as plain data, and one step of it."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sb3_hodgeflow.runtime.memory import Inputs
from sb3_hodgeflow.runtime.moves import Moves
from sb3_hodgeflow.runtime.network import Network
from sb3_hodgeflow.runtime.plant import Plant
from sb3_hodgeflow.runtime.spaces import DAMAGED, Actions, Observations


@dataclass(frozen=True, eq=False)
class Agent:
    """All that it takes to act as a trained model does. It holds the objects that it is given, and copies none.

    :param moves: if given, the agent chooses a change of its action. Otherwise it chooses one of the action's levels
    :param start: of shape (dimensions, columns + 1). Unless the agent is told where the action stands, it starts an
        episode from this affine function of the first observation. Without it, an agent of moves starts from the
        middle of the bounds, and the first action of an agent of levels is free
    :param max_move: for each dimension, the most that the action may change in a step
    :param observations: for an agent of moves, the observation before it is extended. The default is a flat one
    :param plant: the names, ranges and wrappers that controllers and exports put around :meth:`step`
    """

    inputs: Inputs
    network: Network
    moves: Moves | None = None
    start: np.ndarray | None = None
    max_move: np.ndarray | None = None
    observations: Observations | None = None
    plant: Plant | None = None

    @property
    def state_width(self) -> int:
        """A state is that of ``inputs``, and ends with the last action in the user's units."""
        return self.inputs.state_width

    @cached_property
    def seen(self) -> Observations:
        """The observations that the agent takes."""
        read = self.inputs.observations
        if self.observations is not None or self.moves is None:
            return self.observations or read
        size = self.moves.errors.shape[1] - 1
        return Observations({None: (size,)}, read.symbols[:size], read.starts[:size])

    @cached_property
    def acted(self) -> Actions:
        """The actions that the agent gives."""
        if (moves := self.moves) is None:
            return self.inputs.actions
        return Actions(moves.low, moves.high, [2] * len(moves.low), True, moves.shape, moves.dtype)

    def starting_actions(self, rows: np.ndarray) -> np.ndarray:
        """Where the action is taken to stand when an episode starts with these flattened observations."""
        if self.start is None:
            return self.acted.fit(np.tile(self.acted.middle, (len(rows), 1)))
        return self.acted.fit(rows.dot(self.start[:, :-1].T) + self.start[:, -1])

    def step(self, states: np.ndarray, rows: np.ndarray, applied: np.ndarray | None = None) -> np.ndarray:
        """The actions for a batch of flattened observations, of shape (n, *shape of an action).

        :param states: float64 of shape (n, state_width), which is changed in place. A row of zeros starts an episode
        :param applied: the actions that the plants really took last, with NaN in the rows where that is not known.
            At the start of an episode, the agent takes the plant to have been at rest under that action
        """
        inputs, moves, acted = self.inputs, self.moves, self.acted
        starting = states[:, 0] == 0
        features, last = states[:, 1 : 1 + inputs.width], states[:, 1 + inputs.width :]
        if any_starting := np.count_nonzero(starting):
            last = np.where(starting[:, None], self.starting_actions(rows), last)
        told = np.zeros(len(rows), bool)
        if applied is not None:
            applied = np.asarray(applied, np.float64).reshape(last.shape)
            told = ~np.isnan(applied).any(axis=1)
            last = acted.fit(np.where(told[:, None], applied, last))

        remembered = last
        if moves is not None:
            end = inputs.observations.width
            remembered = moves.level(last - features[:, end - last.shape[1] : end])
            rows = moves.extend(rows, last)
        encoded = inputs.observations.encode(rows)
        features = inputs.follow(features, encoded, remembered)
        if any_starting:
            features[starting] = inputs.start(encoded[starting])
            if moves is None and (taking_over := starting & told).any():
                features[taking_over] = inputs.at_rest(rows, last)[taking_over, 1 : 1 + inputs.width]

        wanted = self._choose(inputs.scale(features))
        actions = wanted if moves is None else acted.fit(last + moves.move(wanted))
        if self.max_move is not None:
            free = starting & ~told & (moves is None and self.start is None)
            actions = np.where(free[:, None], actions, acted.limit(actions, last, self.max_move))
        states[:, 0], states[:, 1 : 1 + inputs.width], states[:, 1 + inputs.width :] = 1.0, features, actions
        return actions.astype(acted.dtype).reshape(len(actions), *acted.shape)

    def _choose(self, scaled: np.ndarray) -> np.ndarray:
        """The value of the chosen level, of shape (n, dimensions)."""
        outputs, choices = self.network(scaled), self.inputs.actions
        if self.moves is None or not self.moves.direct:
            return choices.decode(choices.best(outputs)).reshape(len(scaled), -1)
        if not math.isfinite(outputs.sum()):
            raise ValueError(DAMAGED)
        return np.minimum(np.maximum(outputs, -1.0, dtype=np.float64), 1.0)
