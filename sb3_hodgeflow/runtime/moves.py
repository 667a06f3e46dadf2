"""How an agent that chooses changes of its action reads the plant, and how its choice becomes a move."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sb3_hodgeflow.runtime.memory import Inputs, Memory
from sb3_hodgeflow.runtime.spaces import Actions, Observations


@dataclass(frozen=True, eq=False)
class Moves:
    """The agent chooses a level from −1 to 1 for each dimension of a ``Box`` action, and the level 0 is no move.

    :param errors: of shape (errors, columns + 1). Each error is this affine function of the flattened observation
    :param sharpness: the agent sees an error e as asinh(sharpness × e), or as it is if this is 0
    :param largest: for each dimension, the move of the level 1
    :param curve: how much finer the moves are near the level 0. At 0 they are evenly spaced
    :param low: like ``high``, the action's bounds, flattened
    :param direct: whether the network's outputs are the levels themselves, and not the scores of a few
    """

    errors: np.ndarray
    sharpness: float
    largest: np.ndarray
    curve: float
    low: np.ndarray
    high: np.ndarray
    shape: tuple[int, ...]
    dtype: str
    direct: bool = False

    def __post_init__(self) -> None:
        arrays = {name: np.array(getattr(self, name), np.float64) for name in ("errors", "largest", "low", "high")}
        vars(self).update(arrays, shape=tuple(self.shape), dtype=np.dtype(self.dtype).name)

    @cached_property
    def _error_terms(self) -> tuple[np.ndarray, np.ndarray]:
        return self.errors[:, :-1].T, self.errors[:, -1]

    @cached_property
    def _full_moves(self) -> np.ndarray:
        return np.where(self.largest > 0, self.largest, np.inf)

    def inputs(self, observations: Observations, memory: Memory, levels: int = 7) -> Inputs:
        """The inputs of a network that reads the rows of :meth:`extend`, and has ``levels`` for each dimension."""
        size = len(self.low)
        added = [0] * (len(self.errors) + size)
        symbols, starts = [*observations.symbols, *added], [*observations.starts, *added]
        choices = Actions([-1.0] * size, [1.0] * size, [levels] * size, True, (size,), "float64")
        return Inputs(Observations({None: (len(symbols),)}, symbols, starts, observations.ignored), choices, memory)

    def extend(self, rows: np.ndarray, last_actions: np.ndarray) -> np.ndarray:
        """Flattened observations, followed by their errors and the actions that were applied last."""
        slopes, constants = self._error_terms
        errors = rows.dot(slopes) + constants
        if self.sharpness:
            errors = np.arcsinh(self.sharpness * errors)
        return np.concatenate((rows, errors, last_actions.reshape(*rows.shape[:-1], -1)), axis=-1)

    def move(self, levels: np.ndarray) -> np.ndarray:
        """Levels of shape (n, dimensions) to changes of the action."""
        if self.curve:
            levels = np.sinh(levels * math.asinh(self.curve)) / self.curve
        return levels * self.largest

    def level(self, moves: np.ndarray) -> np.ndarray:
        """The inverse of :meth:`move`. A move larger than ``largest``, such as an operator's, lies beyond ±1."""
        shares = moves / self._full_moves
        return np.arcsinh(self.curve * shares) / math.asinh(self.curve) if self.curve else shares
