"""What training covered: the range of each reading, the action that holds the plant, and so what is absurd."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer

from sb3_hodgeflow._stored import stored
from sb3_hodgeflow.learning.buffers import take
from sb3_hodgeflow.learning.spaces import describe_observations
from sb3_hodgeflow.plant.pairs import Pair
from sb3_hodgeflow.plant.signals import Layout

#: A value is absurd if it lies this many times the reading's largest size beyond the trained range.
_REACH = 10.0
#: The least size that is assumed of a reading and its set point, if one of them never moved.
_SIZE_IF_CONSTANT = 50.0
#: Whatever the reading, a larger value would overflow a network.
LARGEST = 1e20
# The starting action is fitted to means over stretches of this many steps, in at most so many of the latest steps.
_STRETCH, _LATEST = 32, 100_000
_ENOUGH_STEPS = 2000
_CELLS_AT_ONCE = 1_000_000


@stored
@dataclass(frozen=True, eq=False)
class Coverage:
    """:param low: with ``high``, the range of each column of the flattened observation. A counter has no ``high``
    :param start: the action that holds the plant, as in ``Agent.start``
    :param steps: how many steps ``start`` rests on
    """

    low: np.ndarray
    high: np.ndarray
    start: np.ndarray
    steps: int


def coverage_of(
    buffer: ReplayBuffer,
    pairs: Sequence[Pair] = (),
    before: Coverage | None = None,
    squashed: bool = False,
    unread: Sequence[int] = (),
) -> Coverage | None:
    """What a replay buffer covers, together with what earlier ones did.

    :param squashed: whether the buffer holds actions scaled to [−1, 1]
    :param unread: columns that the agent does not read. Any value of theirs counts as covered
    """
    size, n_envs = buffer.size(), buffer.n_envs
    lost = int(buffer.full and buffer.optimize_memory_usage)
    if size <= lost:
        return before
    order = (np.arange(lost, size) + (buffer.pos if buffer.full else 0)) % buffer.buffer_size
    seen = describe_observations(buffer.observation_space)

    def rows_of(cells: np.ndarray) -> np.ndarray:
        return seen.flatten(take(buffer.observations, cells), len(cells))

    cells = order * n_envs + np.arange(n_envs)[:, None]  # Each environment's steps, oldest first.
    parts = np.array_split(cells.ravel(), min(cells.size, 1 + cells.size * len(seen.symbols) // _CELLS_AT_ONCE))
    extremes = [(rows.min(axis=0), rows.max(axis=0)) for rows in map(rows_of, parts)]
    low, high = np.min(extremes, axis=(0, 1)), np.max(extremes, axis=(0, 1))

    latest = cells[:, -max(min(_LATEST, 10 * _CELLS_AT_ONCE // len(low)) // n_envs, 1) :]
    ends = buffer.dones.take(latest) > 0
    ends[:, -1] = True
    rows, ends, actions = rows_of(latest.ravel()), ends.ravel(), take(buffer.actions, latest.ravel()).astype(float)
    changes = np.diff(rows, axis=0)[~ends[:-1]]
    is_counter = (changes >= 0).all(axis=0) & (np.count_nonzero(changes, axis=0) > max(len(changes) / 2, _STRETCH))
    high[is_counter] = np.inf
    low[list(unread)], high[list(unread)] = -np.inf, np.inf

    if isinstance(space := buffer.action_space, spaces.Box):
        if squashed:
            actions = space.low.ravel() + (actions + 1) / 2 * (space.high - space.low).ravel()
        ignored = [*np.flatnonzero(is_counter | (seen.symbols > 0)), *unread, *(pair.set_point for pair in pairs)]
        start = starting_action(rows, actions, ends, ignored)
    else:
        values, counts = np.unique(actions, axis=0, return_counts=True)
        start = np.column_stack((np.zeros((actions.shape[1], len(low))), values[counts.argmax()]))
    if before is None:
        return Coverage(low, high, start, len(rows))
    start, steps = (start, len(rows)) if len(rows) >= min(before.steps, _ENOUGH_STEPS) else (before.start, before.steps)
    return Coverage(np.minimum(low, before.low), np.maximum(high, before.high), start, steps)


def starting_action(rows: np.ndarray, actions: np.ndarray, ends: np.ndarray, ignored: Sequence[Any] = ()) -> np.ndarray:
    """The action that holds the plant at rest, as an affine function of the observation, for ``Agent.start``.

    Over a stretch of steps, the mean action is fitted to the mean observation and to how far that drifted. The fit at
    no drift is the answer. So the steps need not come from a plant at rest, or from a good controller.

    :param rows: flattened observations of consecutive steps, of shape (n, columns)
    :param actions: of shape (n, dimensions)
    :param ends: whether each step is the last of its episode
    :param ignored: columns that say nothing of the plant's state, such as set points
    """
    stops = np.union1d(np.flatnonzero(ends) + 1, [len(rows)])
    begins = np.r_[0, stops[:-1]]
    length = int(np.clip(np.median(stops - begins) // 2, 1, _STRETCH))
    firsts = np.concatenate([np.arange(a, b - length, length) for a, b in zip(begins, stops, strict=True)])
    used = np.array([i not in ignored for i in range(rows.shape[1])]) & (np.ptp(rows, axis=0) > 0)
    start = np.zeros((actions.shape[1], rows.shape[1] + 1))
    start[:, -1] = actions.mean(axis=0)
    if not used.any() or len(firsts) < 4 * used.sum():
        return start

    centre, spread = rows[:, used].mean(axis=0), rows[:, used].std(axis=0)
    readings, stretches = (rows[:, used] - centre) / spread, firsts[:, None] + np.arange(length)
    drifts = readings[firsts + length] - readings[firsts]
    sizes = np.square(drifts).mean(axis=1)
    weights = 1 / (1 + sizes / (np.median(sizes) or 1.0))  # A linear fit is most nearly right where the plant was calm.
    terms = np.column_stack((readings[stretches].mean(axis=1), drifts, np.ones(len(firsts))))
    weighted = terms.T * weights / weights.sum()
    ridge = 1e-3 * np.diag(np.r_[np.ones(used.sum()), np.full(used.sum(), np.median(sizes) + 1e-9), 0.0])
    fit = np.linalg.solve(weighted @ terms + ridge, weighted @ actions[stretches].mean(axis=1))
    slopes = fit[: used.sum()].T / spread
    start[:, np.flatnonzero(used)], start[:, -1] = slopes, fit[-1] - slopes @ centre
    return start


def ranges(layout: Layout, coverage: Coverage | None = None, pairs: Sequence[Pair] = ()) -> tuple[np.ndarray, ...]:
    """``low``, ``high``, ``floor`` and ``ceiling``, for ``Signals``. Without a record, the space's bounds stand in."""
    declared_low = np.where(layout.low > -LARGEST, layout.low, -np.inf)
    declared_high = np.where(layout.high < LARGEST, layout.high, np.inf)
    low, high = (declared_low, declared_high) if coverage is None else (coverage.low, coverage.high)
    largest, never_moved = np.maximum(np.abs(low), np.abs(high)), low == high
    sizes = np.where(never_moved, np.inf, largest)  # Nothing tells how far such a reading may go.
    for reading, set_point, value in pairs:  # Each may go wherever the other may.
        both = [reading] if set_point is None else [reading, set_point]
        sizes[both] = max(*largest[both], abs(value), _SIZE_IF_CONSTANT * never_moved[both].any())
    floor = np.minimum(low - _REACH * sizes, np.where(np.isfinite(declared_low), declared_low, np.inf))
    ceiling = np.maximum(high + _REACH * sizes, np.where(np.isfinite(declared_high), declared_high, -np.inf))
    return low, high, np.maximum(floor, -LARGEST), np.minimum(ceiling, LARGEST)
