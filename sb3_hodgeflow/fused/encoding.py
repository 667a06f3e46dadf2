"""Observations as network inputs, as SB3's preprocessing and ``FlattenExtractor`` make them."""

import numpy as np
from gymnasium import spaces


class Encoder:
    """Flattens a Box or MultiBinary observation, and one-hot encodes a Discrete or MultiDiscrete one."""

    def __init__(self, space: spaces.Space) -> None:
        self._space = space
        self._counts: np.ndarray | None = None
        if isinstance(space, (spaces.Discrete, spaces.MultiDiscrete)):
            self._counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).astype(np.int64)
            self._starts, self._width = np.ravel(space.start), int(self._counts.sum())
            self._columns = np.cumsum(self._counts) - self._counts

    def __call__(self, observations: np.ndarray, rows: int) -> np.ndarray:
        """Encode ``rows`` observations as a float32 array of shape (rows, features)."""
        flat = observations.reshape(rows, -1)
        if self._counts is None:
            return flat.astype(np.float32, copy=False)
        values = flat.astype(np.int64) - self._starts
        if ((values < 0) | (values >= self._counts)).any():
            raise ValueError(f"An observation lies outside {self._space}: {observations}")
        encoded = np.zeros((rows, self._width), dtype=np.float32)
        encoded[np.arange(rows)[:, None], values + self._columns] = 1.0
        return encoded
