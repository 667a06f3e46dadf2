"""What every evaluation needs: random numbers of its own, and a controller's action in the form of its space."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.utils import set_random_seed


@contextmanager
def own_generators(seed: int) -> Iterator[None]:
    """Seed the global generators, then put them back: how often a run is evaluated must not change what it learns."""
    python_state, numpy_state, torch_state = random.getstate(), np.random.get_state(), th.get_rng_state()
    set_random_seed(seed % 2**32)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        th.set_rng_state(torch_state)


def within(space: gym.Space, action: Any) -> Any:
    """The action in the form that an agent's has: in the space's shape and type, and clipped to a ``Box``."""
    try:
        values = np.asarray(action, dtype=float).reshape(space.shape or ())
    except (TypeError, ValueError):
        values = np.array(np.nan)
    if isinstance(space, gym.spaces.Box) and np.isfinite(values).all():
        return np.clip(values, space.low, space.high).astype(space.dtype)
    if (
        np.isfinite(values).all()
        and (values % 1 == 0).all()
        and space.contains(whole := values.astype(space.dtype)[()])
    ):
        return whole
    raise ValueError(f"the controller gave {action!r}, which is not an action of {space}")
