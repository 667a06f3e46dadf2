"""Discrete actions for environments that lack them."""

import math
from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from sb3_hodgeflow._checks import check_count

_MAX_ACTIONS = 1_000_000


class ActionGrid(gym.ActionWrapper, gym.utils.RecordConstructorArgs):
    """Number the points of a grid over a ``Box``, ``MultiDiscrete`` or ``MultiBinary`` action space.

    The levels of a ``Box`` are evenly spaced and include both bounds. The last component varies fastest.

    >>> env = ActionGrid(gym.make("Pendulum-v1"), levels=5)
    >>> [env.action(index).item() for index in range(env.action_space.n)]
    [-2.0, -1.0, 0.0, 1.0, 2.0]

    :param env: the environment
    :param levels: values per component of a ``Box``, as one number or one for each component. The discrete
        spaces do not need it: they always get every combination of their own values
    """

    def __init__(self, env: gym.Env, levels: int | Sequence[int] | None = None) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, levels=np.asarray(levels).tolist())
        gym.ActionWrapper.__init__(self, env)
        self._axes = _grid_axes(env.action_space, levels)
        self._size = math.prod(len(axis) for axis in self._axes)
        self._shape, self._dtype = env.action_space.shape or (), env.action_space.dtype
        self.action_space = spaces.Discrete(self._size)

    def action(self, action: Any) -> np.ndarray:
        """Return the wrapped environment's action for a grid index."""
        index = int(action)
        if index != action or not 0 <= index < self._size:
            raise ValueError(f"action must lie in {self.action_space}, got {action!r}")
        values = []
        for axis in reversed(self._axes):
            index, level = divmod(index, len(axis))
            values.append(axis[level])
        return np.array(values[::-1], dtype=self._dtype).reshape(self._shape)


def _grid_axes(space: spaces.Space, levels: Any) -> list[np.ndarray]:
    """Each component's values. The size of the grid is checked before any of it is built."""
    ranges = _ranges(space, levels)
    if (size := math.prod(float(count) for _, _, count in ranges)) > _MAX_ACTIONS:
        raise ValueError(
            f"A grid over {space} would have {size:,.15g} actions, and the limit is {_MAX_ACTIONS:,}. "
            "Use fewer levels, or an algorithm that takes this action space as it is"
        )
    if not isinstance(space, spaces.Box):
        return [first + np.arange(count) for first, _, count in ranges]
    axes = [np.linspace(*bounds_and_count) for bounds_and_count in ranges]
    return axes if space.low.dtype.kind == "f" else [np.unique(axis.round()) for axis in axes]


def _ranges(space: spaces.Space, levels: Any) -> list[tuple[float, float, int]]:
    """Each component's first value, last value and number of values."""
    if isinstance(space, spaces.MultiBinary):
        return [(0, 1, 2)] * math.prod(space.shape)
    if isinstance(space, spaces.MultiDiscrete):
        return [(start, start + n - 1, int(n)) for start, n in zip(space.start.flat, space.nvec.flat, strict=True)]
    if not isinstance(space, spaces.Box):
        raise ValueError(f"ActionGrid needs Box, MultiDiscrete or MultiBinary actions, got {space}")
    if not space.is_bounded():
        raise ValueError(f"ActionGrid needs finite bounds, got {space}: give the action space bounds")
    counts = [levels] * space.low.size if np.ndim(levels) == 0 else np.ravel(levels).tolist()
    if len(counts) != space.low.size:
        raise ValueError(f"levels must be one number, or {space.low.size} for {space}, got {levels!r}")
    ranges = []
    for low, high, wanted in zip(map(float, space.low.flat), map(float, space.high.flat), counts, strict=True):
        count = check_count("levels", wanted, 2)
        ranges.append((low, high, count if space.low.dtype.kind == "f" else min(count, int(high - low) + 1)))
    return ranges
