"""What the tabular and the linear learners share: checking a batch, and checking a step before it is applied."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sb3_hodgeflow.hodge.arrays import real_array, state_array


class Batch(NamedTuple):
    """Transitions, as vectors of one length."""

    states: np.ndarray
    rewards: np.ndarray
    next_states: np.ndarray
    terminated: np.ndarray


def checked_batch(
    n_states: int, states: ArrayLike, rewards: ArrayLike, next_states: ArrayLike, terminated: ArrayLike | None
) -> Batch:
    """Return a user's transitions as a batch, or say what is wrong with them."""
    first = indices("states", states, n_states)
    size = len(first)
    if size == 0:
        raise ValueError("states is empty: give at least one transition")
    mask = np.zeros(size) if terminated is None else real_array("terminated", terminated, (size,), 0.0, 1.0)
    return Batch(
        first, real_array("rewards", rewards, (size,)), indices("next_states", next_states, n_states, size), mask
    )


def indices(name: str, value: ArrayLike, bound: int, length: int | None = None) -> np.ndarray:
    """Return ``value`` as a vector of integers below ``bound``."""
    array = state_array(name, value, length)
    if array.max(initial=0) >= bound:
        raise ValueError(f"{name} must be below {bound}, got {array.max()}")
    return array


def finite(parameters: np.ndarray, rate_name: str) -> np.ndarray:
    """Return updated parameters, unless they have diverged."""
    if not np.abs(parameters).max() < 1e150:  # Stop while products still fit in a float.
        raise ValueError(f"The update diverged: lower {rate_name}")
    return parameters
