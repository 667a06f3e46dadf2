"""Which spaces the algorithms take, and helpers for observations that may be dictionaries."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces

_LEAVES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def check_observation_space(space: spaces.Space) -> None:
    for part in space.values() if isinstance(space, spaces.Dict) else [space]:
        if not isinstance(part, _LEAVES) or (isinstance(part, spaces.MultiDiscrete) and part.nvec.ndim != 1):
            raise ValueError(
                f"Observations must be a Box, Discrete, one-dimensional MultiDiscrete or MultiBinary, or a flat Dict "
                f"of those, got {space}. Wrap the environment in gymnasium.wrappers.FlattenObservation"
            )


def layout(space: spaces.Space) -> Any:
    """What two spaces must have in common for data of one to fit the other. A Box's bounds do not count."""
    if isinstance(space, spaces.Dict):
        return {key: layout(part) for key, part in space.items()}
    return (space.shape, space.low.dtype.kind) if isinstance(space, spaces.Box) else space


def map_observations(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """Apply ``function`` to observations, or key by key if they are dictionaries."""
    if isinstance(first, dict):
        return {key: function(value, *(other[key] for other in others)) for key, value in first.items()}
    return function(first, *others)


def from_zero(observations: Any, space: spaces.Space) -> Any:
    """Shift discrete observation tensors to start at zero, which SB3's one-hot encoding assumes."""
    if isinstance(space, spaces.Dict):
        return map_observations(from_zero, observations, space)
    if isinstance(space, (spaces.Discrete, spaces.MultiDiscrete)) and np.any(space.start):
        return observations.long() - th.as_tensor(space.start, device=observations.device)
    return observations


def check_finite(values: Any, what: str, step: int | None = None) -> None:
    """Raise a ``ValueError`` if an array, or any in a dictionary, holds NaN or infinity."""
    if type(values) is np.ndarray and values.size <= 128 and math.isfinite(sum(values.ravel().tolist())):
        return  # For a few values, this is several times faster than NumPy.
    if isinstance(values, dict):
        for key, value in values.items():
            check_finite(value, f"{what} {key!r}", step)
    elif (array := np.asarray(values)).dtype.kind == "f" and not np.isfinite(array).all():
        raise not_finite(what, step)


def not_finite(what: str, step: int | None = None) -> ValueError:
    when = "" if step is None else f" at step {step}"
    return ValueError(
        f"The {what} is not finite (NaN or infinity){when}. Check the environment's observations and rewards, "
        "for example with VecCheckNan; if they are sound, normalise them or lower the learning rate"
    )
