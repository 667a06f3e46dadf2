"""Split values of a Gymnasium space into the columns that are diagnosed."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_hodgeflow.diagnostics._trajectories import Column
from sb3_hodgeflow.plant.limits import check_finite, refuse_images
from sb3_hodgeflow.plant.signals import FEW_VALUES, Layout


def text_keys(space: spaces.Space) -> list[str]:
    """The entries of a ``Dict`` that hold text, such as a mission."""
    parts = space.spaces if isinstance(space, spaces.Dict) else {}
    return [key for key, part in parts.items() if part.dtype is not None and part.dtype.kind == "U"]


class Columns:
    """The columns of a space, in a fixed order. A ``Dict``'s texts become labels.

    :param declared: the columns' own names, which are used if there is a distinct one for each
    """

    def __init__(self, space: spaces.Space, name: str, declared: Sequence[str] = ()) -> None:
        self._labels: dict[str, dict[str, int]] = {key: {} for key in text_keys(space)}
        if isinstance(space, spaces.Dict):
            parts = [(key, spaces.Discrete(2**31) if key in self._labels else part) for key, part in space.items()]
            space = spaces.Dict(parts)
        self._layout = layout = Layout(space, name)
        if len(declared) == len(set(declared) - {"reward", "termination"}) == len(layout.columns):
            layout.columns = tuple(replace(c, name=own) for c, own in zip(layout.columns, declared, strict=True))
        for leaf_name, _, leaf in self._layout.leaves:
            refuse_images(leaf_name, leaf.shape, None)  # by size. A small one is judged by its values

    def __len__(self) -> int:
        return len(self._layout.columns)

    def flatten(self, value: Any, batch: tuple[int, ...] = ()) -> np.ndarray:
        """One value as a vector, or with ``batch=(n,)`` a batch of them as a matrix."""
        for key, labels in self._labels.items():
            value = {**value, key: labels.setdefault(value[key], len(labels))}
        return self._layout.flatten(value, batch)

    def refuse_pictures(self, matrix: np.ndarray) -> None:
        """A small grid of a few kinds of cell is no picture, though its space looks like one."""
        edges = np.cumsum([np.prod(leaf.shape, dtype=int) for *_, leaf in self._layout.leaves])
        for (name, _, leaf), values in zip(self._layout.leaves, np.split(matrix, edges[:-1], axis=-1), strict=True):
            if len(leaf.shape) >= 3 and len(np.unique(values)) > FEW_VALUES:
                refuse_images(name, leaf.shape, leaf.dtype)

    def split(self, matrix: np.ndarray, following: np.ndarray | None = None) -> list[Column]:
        """Name the columns of a matrix from ``flatten``, and check them."""
        self.refuse_pictures(matrix)
        for column, values in zip(self._layout.columns, matrix.T, strict=True):
            check_finite(column.name, values)
        return [
            Column(column.name, matrix[:, i], None if following is None else following[:, i], column.categorical)
            for i, column in enumerate(self._layout.columns)
        ]

    def check_following(self, following: np.ndarray) -> np.ndarray:
        """Check the next observations, before NaN comes to stand for those that the source lacks."""
        for column, values in zip(self._layout.columns, following.T, strict=True):
            check_finite(f"next {column.name}", values)
        return following
