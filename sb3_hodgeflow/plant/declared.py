"""The names that an environment gives to its readings and actions."""

from dataclasses import replace
from typing import Literal

import gymnasium as gym
import numpy as np

from sb3_hodgeflow.plant.signals import Column, Layout
from sb3_hodgeflow.plant.tables.names import unit_of


def columns_of(env: gym.Env, role: Literal["observation", "action"], unnamed: str | None = None) -> tuple[Column, ...]:
    """The plant's ``observation_names`` or ``action_names``, with their units.

    Where it has none, or a wrapper has changed that space, they are numbered after ``unnamed``, or after the role.
    """
    space = getattr(env, f"{role}_space")
    columns = Layout(space, unnamed or role).columns
    names = [str(name) for name in np.ravel(getattr(env.unwrapped, f"{role}_names", ()))]
    if len(names) != len(columns) or space is not getattr(env.unwrapped, f"{role}_space"):
        return columns
    return tuple(replace(column, name=name, unit=unit_of(name)) for column, name in zip(columns, names, strict=True))
