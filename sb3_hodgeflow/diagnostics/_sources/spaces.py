"""Split values of a Gymnasium space into named columns."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_hodgeflow.diagnostics._trajectories import Column, check_finite

_FLAT = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def refuse_images(name: str, shape: tuple[int, ...], dtype: Any) -> None:
    """Single pixels make poor probes, and history helps a small model predict them even in a Markov task."""
    size = int(np.prod(shape))
    if (len(shape) >= 3 and dtype == np.uint8) or (len(shape) >= 2 and size > 256):
        raise ValueError(
            f"{name} is an image (shape {shape}), and images are not supported: diagnose a vector of features "
            "instead, such as your encoder's output through gymnasium.wrappers.TransformObservation"
        )


def _leaves(space: spaces.Space, name: str) -> Iterator[tuple[str, tuple[Any, ...], spaces.Space]]:
    """The name, the keys that lead to it, and the space of each array inside ``space``."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
            for leaf_name, keys, leaf in _leaves(part, f"{name}[{key}]"):
                yield leaf_name, (key, *keys), leaf
    elif isinstance(space, _FLAT):
        refuse_images(name, space.shape or (), space.dtype)
        yield name, (), space
    else:
        raise ValueError(
            f"{name} is a {type(space).__name__} space, which is not supported: "
            "use Box, Discrete, MultiDiscrete, MultiBinary, or a Dict or Tuple of them"
        )


class Layout:
    """The columns of a space, in a fixed order."""

    def __init__(self, space: spaces.Space, name: str) -> None:
        self._keys, self.names, self._categorical = [], [], []
        for leaf_name, keys, leaf in _leaves(space, name):
            names = [f"{leaf_name}{list(index) if index else ''}" for index in np.ndindex(leaf.shape or ())]
            self._keys.append(keys)
            self.names += names
            self._categorical += [not isinstance(leaf, spaces.Box)] * len(names)

    def flatten(self, value: Any, batch: tuple[int, ...] = ()) -> np.ndarray:
        """One value as a vector, or with ``batch=(n,)`` a batch of them as a matrix."""
        parts = []
        for keys in self._keys:
            part = value
            for key in keys:
                part = part[key]
            parts.append(np.asarray(part).reshape(*batch, -1))
        flat = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)
        if flat.shape[-1] != len(self.names):
            raise ValueError(f"got {flat.shape[-1]} values where the space has {len(self.names)} ({self.names[0]}, …)")
        return flat

    def columns(self, matrix: np.ndarray, following: np.ndarray | None = None) -> list[Column]:
        """Name the columns of a matrix from ``flatten``, and check that they are finite."""
        for name, values in zip(self.names, matrix.T, strict=True):
            check_finite(name, values)
        return [
            Column(name, matrix[:, i], None if following is None else following[:, i], self._categorical[i])
            for i, name in enumerate(self.names)
        ]

    def check_following(self, following: np.ndarray) -> np.ndarray:
        """Check the next observations, before NaN comes to stand for those that the source lacks."""
        for name, values in zip(self.names, following.T, strict=True):
            check_finite(f"next {name}", values)
        return following.astype(float)
