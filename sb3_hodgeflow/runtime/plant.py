"""A controller together with what stood between it and the plant in training."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sb3_hodgeflow.runtime.controller import Network, NumpyController
from sb3_hodgeflow.runtime.memory import Inputs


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


class PlantController(NumpyController):
    """:param labels: for each dimension of the action, what its values stand for, or ``None``"""

    def __init__(
        self,
        inputs: Inputs,
        network: Network,
        normalizer: Normalizer | None,
        grid: Grid | None,
        labels: Sequence[Mapping[Any, Any] | None],
    ) -> None:
        super().__init__(inputs, network)
        self.normalizer, self.grid, self.labels = normalizer, grid, labels

    def _act(self, row: np.ndarray, applied: Any) -> Any:
        if self.normalizer is not None:
            row = self.normalizer(row)
        if self.grid is None:
            return super()._act(row, applied)
        return self.grid.point(int(super()._act(row, None if applied is None else self.grid.nearest(applied))))

    def label(self, action: Any) -> Any:
        """What an action stands for in the plant's log: one value, or a tuple if the action has several dimensions."""
        meanings = [
            labels[min(labels, key=lambda key, value=value: abs(key - value))] if labels else value  # type: ignore[misc]
            for labels, value in zip(self.labels, np.ravel(action).tolist(), strict=True)
        ]
        return meanings[0] if len(meanings) == 1 else tuple(meanings)
