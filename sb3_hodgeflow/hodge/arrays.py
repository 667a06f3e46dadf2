"""Checks that turn a user's sequences into arrays, with errors that name the first bad entry."""

import math

import numpy as np
from numpy.typing import ArrayLike

# SciPy's graph routines and PyAMG index with 32 bits.
MAX_STATES = 2**31 - 1


def real_array(
    name: str, value: ArrayLike, shape: tuple[int | None, ...], low: float = -math.inf, high: float = math.inf
) -> np.ndarray:
    """Return ``value`` as finite floats in [low, high]. ``None`` in ``shape`` allows any length."""
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, got an array of {array.dtype}")
    if array.ndim != len(shape) or any(want not in (None, got) for want, got in zip(shape, array.shape, strict=True)):
        raise ValueError(f"{name} must have shape {str(shape).replace('None', 'n')}, got {array.shape}")
    array = array.astype(float, copy=False)
    _require(name, array, np.isfinite(array), "be finite")
    _require(name, array, (low <= array) & (array <= high), f"lie in [{low:g}, {high:g}]")
    return array


def state_array(name: str, value: ArrayLike, length: int | None = None) -> np.ndarray:
    """Return ``value`` as a vector of state indices."""
    relabel = "; np.unique(..., return_inverse=True) on the states and next states together numbers any labels"
    array = np.asarray(value)
    if array.dtype.kind not in "iuf":
        raise ValueError(f"{name} must hold integers, got an array of {array.dtype}{relabel}")
    numbers = real_array(name, array, (length,))
    valid = (numbers >= 0) & (numbers < MAX_STATES) & (numbers == np.floor(numbers))
    _require(name, array, valid, f"be integers from 0 to {MAX_STATES - 1}", relabel)
    return array.astype(np.int32)


def distribution(name: str, value: ArrayLike, shape: tuple[int | None, ...]) -> np.ndarray:
    """Return ``value`` as probabilities that sum to 1 along the last axis."""
    array = real_array(name, value, shape, 0.0)
    total = array.sum(axis=-1)
    _require(f"the sum of {name}", total, np.abs(total - 1.0) < 1e-6, "be 1 along the last axis")
    return array / total[..., None]


def normalised(name: str, value: ArrayLike, length: int) -> np.ndarray:
    """Return non-negative weights, scaled to sum to 1."""
    array = real_array(name, value, (length,), 0.0)
    if not array.any():
        raise ValueError(f"{name} are all zero: at least one must be positive")
    array = array / array.max()  # The sum of the raw weights may overflow.
    return array / array.sum()


def _require(name: str, array: np.ndarray, valid: np.ndarray, rule: str, hint: str = "") -> None:
    if not valid.all():
        index = np.unravel_index(np.argmin(valid), np.shape(valid))
        place = f" at index {', '.join(map(str, index))}" if index else ""
        raise ValueError(f"{name} must {rule}, got {array[index].item()!r}{place}{hint}")
