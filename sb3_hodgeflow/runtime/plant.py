"""What stood between an agent and the plant in training."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class Normalizer(NamedTuple):
    """``VecNormalize``, for flattened observations. A column that it left alone has an infinite limit."""

    mean: np.ndarray
    deviation: np.ndarray
    limit: np.ndarray

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        scaled = np.minimum(np.maximum((rows - self.mean) / self.deviation, -self.limit), self.limit)
        return np.where(self.limit < np.inf, scaled.astype(np.float32), rows)


class Grid(NamedTuple):
    """``ActionGrid``: the agent chooses the index of a point, and the plant takes the point."""

    axes: Sequence[Sequence[float]]
    shape: Sequence[int]
    dtype: str

    def point(self, index: int) -> np.ndarray:
        values = []
        for axis in reversed(self.axes):
            index, level = divmod(index, len(axis))
            values.append(axis[level])
        return np.array(values[::-1], self.dtype).reshape(self.shape)

    def nearest(self, action: Any) -> int:
        """The index of the point nearest to an action."""
        values, index = np.asarray(action, np.float64).ravel(), 0
        if len(values) != len(self.axes) or not np.isfinite(values).all():
            raise ValueError(f"The action must be finite and have shape {tuple(self.shape)}, got {action!r}")
        for axis, value in zip(self.axes, values, strict=True):
            index = index * len(axis) + int(np.abs(np.subtract(axis, value)).argmin())
        return index
