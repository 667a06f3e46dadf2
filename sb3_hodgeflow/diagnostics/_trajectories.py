"""The one form into which every source is read."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np


class Column(NamedTuple):
    """One component of the observation or the action.

    ``following`` is the observation's value after the step, NaN where the source does not have it.
    ``categorical`` says that the values are labels. Columns with few values are treated as labels anyway.
    """

    name: str
    values: np.ndarray
    following: np.ndarray | None = None
    categorical: bool = False


@dataclass
class Trajectories:
    """One row per step, with the rows of an episode together and in order. ``first`` marks where each begins."""

    source: str
    observations: list[Column]
    actions: list[Column]
    rewards: np.ndarray | None
    terminated: np.ndarray
    first: np.ndarray
    logged: bool = False  # whether somebody else lined up the actions with the observations
    random_actions: bool = False
    td_errors: np.ndarray | None = None
    roles: dict[str, list[str]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.first)

    @property
    def age(self) -> np.ndarray:
        """How many steps of its episode lie before each row."""
        rows = np.arange(len(self))
        return rows - np.maximum.accumulate(np.where(self.first, rows, 0))
