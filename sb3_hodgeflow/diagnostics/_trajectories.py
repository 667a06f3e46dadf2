"""The one form into which every source is read."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

MAX_CELLS = 50_000_000
MAX_COLUMNS = 1_000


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


def starts_after(last: np.ndarray) -> np.ndarray:
    """Turn marks on the last row of each episode into marks on the first."""
    return np.concatenate([[True], last[:-1]])[: len(last)]


def next_row(values: np.ndarray, first: np.ndarray) -> np.ndarray:
    """The value in the following row, and NaN at the end of each episode."""
    return np.where(np.roll(first, -1), np.nan, np.roll(values, -1))


def check_size(what: str, rows: int, columns: int) -> None:
    """Refuse data past the size limit, before it is read."""
    if columns > MAX_COLUMNS:
        raise ValueError(f"{what} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}: keep those that matter")
    if rows * columns > MAX_CELLS:
        raise ValueError(
            f"{what} is too large: the limit is {MAX_CELLS:,} cells, which is {MAX_CELLS // columns:,} rows "
            f"of its {columns} columns. Use fewer steps"
        )


def check_finite(name: str, values: np.ndarray) -> None:
    """Name the first NaN or infinity in a column."""
    bad = np.flatnonzero(~np.isfinite(values))
    if len(bad):
        raise ValueError(
            f"row {bad[0]} (counted from 0), column {name!r} is {values[bad[0]]}: every value must be finite"
        )
