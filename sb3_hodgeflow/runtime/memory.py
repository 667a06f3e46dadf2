"""The inputs of a network: the observation, what is remembered of the episode, and their scaling."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from sb3_hodgeflow.runtime.spaces import Actions, Observations

MAX_WINDOW = 1000
#: Standardised inputs are clipped at this many standard deviations.
INPUT_LIMIT = 5.0


@dataclass(frozen=True)
class Memory:
    """What an agent remembers of its episode.

    :param window: how many of the last steps it sees, each as the change in the observation and the action
    :param traces: time scales, in steps, of running averages of the observation and the action
    :param first: whether it sees the episode's first observation
    """

    window: int = 0
    traces: tuple[float, ...] = ()
    first: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.window, bool) or self.window not in range(MAX_WINDOW + 1):
            raise ValueError(f"memory's window must be a whole number from 0 to {MAX_WINDOW}, got {self.window!r}")
        scales = np.ravel(self.traces).tolist()
        if not all(isinstance(scale, Real) and 1 <= float(scale) < math.inf for scale in scales):
            raise ValueError(f"memory's traces must be time scales of at least 1, such as (8, 64), got {self.traces!r}")
        if self.first not in (False, True):
            raise ValueError(f"memory's first must be True or False, got {self.first!r}")
        vars(self).update(window=int(self.window), traces=tuple(scales), first=bool(self.first))

    def __bool__(self) -> bool:
        return bool(self.window or self.traces or self.first)


@dataclass(eq=False)
class Inputs:
    """Turns a stream of observations and actions into the inputs of a network.

    The features are the encoded observation, a block for each step of the window (the latest first), a block for
    each trace, and the first observation. A block of the window holds each number's change over that step, each
    symbol's value before it, and the action. In a trace, a number is its distance from its running average, and the
    rest are running averages. What lies before the episode's start is zero.

    A state is a row: 1 once the episode has started, then the features, then the last action. Zeros start an episode.

    :param mean: with ``factor`` and ``limit``, the scaling: (feature − mean) × factor, clipped at ± limit
    """

    observations: Observations
    actions: Actions
    memory: Memory
    mean: Any = None
    factor: Any = None
    limit: Any = None

    def __post_init__(self) -> None:
        observations, actions, memory = self.observations, self.actions, self.memory
        seen = observations.numeric
        in_block = np.concatenate((seen, np.zeros(actions.width, bool)))
        blocks = memory.window + len(memory.traces)
        #: Which features are in the user's units. The others lie in [−1, 1], and are never scaled.
        self.numeric = np.concatenate([seen, *[in_block] * blocks, *[seen] * memory.first])
        self.width, self.block_width = len(self.numeric), len(in_block)
        self.state_width = 1 + self.width + len(actions.levels)
        #: Where the traces begin, and where they end.
        self.long = observations.width + memory.window * self.block_width
        self.first = observations.width + blocks * self.block_width
        rates = 1 / np.array(memory.traces, np.float64).reshape(-1, 1)
        self.decay, self.gain = (1 - rates).repeat(self.block_width), np.where(in_block, 1.0, rates).ravel()
        if self.mean is None:
            self.mean, self.factor, self.limit = np.zeros(self.width), np.ones(self.width), np.full(self.width, np.inf)
        self.taps, self.tap_weights = self._step_table()

    def _step_table(self) -> tuple[np.ndarray, np.ndarray]:
        """A step, as a table of shape (3, width): each new feature is a weighted sum of three values.

        The taps index the old features, followed by the encoded observation and the encoded last action.
        """
        size, n_traces, numeric = self.observations.width, len(self.memory.traces), self.observations.numeric
        own, extra = np.arange(self.width), np.zeros(self.actions.width)
        taps, weights = np.zeros((3, self.width), np.intp), np.zeros((3, self.width))
        in_block = np.arange(self.block_width)
        block_taps = np.array([self.width + in_block, np.where(in_block < size, in_block, 0)])
        block_weights = np.array([[*numeric, *extra + 1], [*np.where(numeric, -1, 1), *extra]])

        taps[2], weights[2] = own, 1.0
        taps[2, :size] += self.width
        if self.memory.window:
            newest, older = slice(size, size + self.block_width), slice(size + self.block_width, self.long)
            taps[:2, newest], weights[:2, newest], weights[2, newest] = block_taps, block_weights, 0.0
            taps[2, older] -= self.block_width
        traces = slice(self.long, self.first)
        taps[:2, traces], weights[:2, traces] = np.tile(block_taps, n_traces), np.tile(block_weights, n_traces)
        weights[:, traces] *= [self.gain, self.gain, self.decay]
        return taps, weights

    def standardise(self, mean: np.ndarray, factor: np.ndarray) -> None:
        """From now on, scale each numeric feature to (feature − mean) × factor."""
        self.mean[:], self.factor[:] = np.where(self.numeric, mean, 0.0), np.where(self.numeric, factor, 1.0)
        self.limit[self.numeric] = INPUT_LIMIT

    def scale(self, features: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum((features - self.mean) * self.factor, -self.limit), self.limit).astype(np.float32)

    def start(self, encoded: np.ndarray) -> np.ndarray:
        """The features at the start of an episode."""
        features = np.zeros((len(encoded), self.width))
        features[:, : encoded.shape[1]] = encoded
        if self.memory.first:
            features[:, self.first :] = encoded
        return features

    def at_rest(self, rows: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """The state of a plant that has long given these flattened observations under these actions."""
        encoded = self.observations.encode(rows)
        features, block = self.start(encoded), self.block(encoded, actions, encoded)
        features[:, encoded.shape[1] : self.first] = np.tile(block, self.memory.window + len(self.memory.traces))
        return np.column_stack((np.ones(len(rows)), features, actions))

    def follow(self, features: np.ndarray, encoded: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """The features one step on, once ``actions`` have led to the encoded observations."""
        if not self.memory:
            return encoded.copy()
        values = np.concatenate((features, encoded, self.actions.encode(actions)), axis=-1)
        return np.add.reduce(values.take(self.taps, axis=-1) * self.tap_weights, axis=-2)

    def block(self, before: np.ndarray, actions: np.ndarray, after: np.ndarray) -> np.ndarray:
        """What is remembered of a step from one encoded observation to the next."""
        seen = np.where(self.observations.numeric, after - before, before)
        return np.concatenate((seen, self.actions.encode(actions)), axis=1)

    def advance(self, state: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The state once the flattened observations ``rows`` have been seen. The caller sets its last action."""
        encoded, new = self.observations.encode(rows), np.zeros_like(state)
        new[:, 0], new[:, 1 : 1 + self.width] = 1.0, self.start(encoded)
        running = state[:, 0] != 0
        if self.memory and running.any():
            old, actions = state[running, 1 : 1 + self.width], state[running, 1 + self.width :]
            new[running, 1 : 1 + self.width] = self.follow(old, encoded[running], actions)
        return new

    def for_each_trace(self, block: np.ndarray) -> np.ndarray:
        return block[:, None].repeat(len(self.memory.traces), axis=1).reshape(len(block), len(self.gain))

    def of_state(self, state: np.ndarray) -> np.ndarray:
        """The network's inputs, of shape (n, width)."""
        return self.scale(state[:, 1 : 1 + self.width])

    def remember(self, state: np.ndarray, actions: np.ndarray) -> None:
        """Write the actions that were taken into ``state``."""
        state[:, 1 + self.width :] = actions.reshape(len(state), -1)
