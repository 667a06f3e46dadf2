"""The plant's readings or actions by name, and which of their values are usual, unusual or absurd."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

#: What instruments and historians write in place of a reading.
FAULT_CODES = (-999.0, -9999.0, -32768.0, -99999.0)
#: A value counts as covered up to this share of the trained range beyond it.
SLACK = 0.05


class BadReading(ValueError):
    """A value that no working instrument gives."""


@dataclass(frozen=True, eq=False)
class Signals:
    """Each field has an entry for each column.

    :param names: the column's name, followed by any others that it goes by
    :param labels: what the column's values stand for, or ``None``
    :param low: with ``high``, the range that training covered
    :param floor: with ``ceiling``, the range outside which a value is absurd
    """

    names: Sequence[Sequence[str]]
    labels: Sequence[Mapping[Any, Any] | None]
    low: np.ndarray
    high: np.ndarray
    floor: np.ndarray
    ceiling: np.ndarray

    @cached_property
    def covered(self) -> tuple[np.ndarray, np.ndarray]:
        """The trained range, with some slack for noise and rounding."""
        low, high = (np.where(np.isfinite(bound), bound, 0.0) for bound in (self.low, self.high))
        slack = SLACK * np.maximum(high - low, 0.0) + 1e-6 * np.maximum(np.abs(low), np.abs(high))
        return np.maximum(self.low - slack, self.floor), np.minimum(self.high + slack, self.ceiling)

    @cached_property
    def coded_below(self) -> np.ndarray:
        """Below this, one of ``FAULT_CODES`` is taken for a code and not for a reading."""
        return np.where(np.isfinite(self.low), self.low, 0.0)

    @cached_property
    def centre(self) -> np.ndarray:
        """A usual value: the middle of the trained range, if that has one."""
        bounded = np.isfinite(self.low) & np.isfinite(self.high)
        low, high = (np.where(bounded, bound, 0.0) for bound in (self.low, self.high))
        return np.clip((low + high) / 2, self.low, self.high)

    def are_codes(self, rows: np.ndarray) -> np.ndarray:
        return np.isin(rows, FAULT_CODES) & (rows < self.coded_below)

    def are_named_in(self, values: Any) -> bool:
        """Whether ``values`` is a dictionary, or something like a pandas row that holds one of our names."""
        if not hasattr(values, "keys"):
            return False
        return isinstance(values, Mapping) or any(name in values for names in self.names for name in names)

    def by_name(self, values: Any) -> np.ndarray:
        """The columns' values in their order. Other entries are ignored, and text may stand for its number."""
        row = []
        for names, labels in zip(self.names, self.labels, strict=True):
            given = [name for name in names if name in values]
            if not given:
                raise ValueError(f"There is no value for {names[0]!r} among {list(values.keys())}")
            value = values[given[0]]
            if labels and isinstance(value, str):
                value = next((number for number, label in labels.items() if label == value), None)
            try:
                row.append(np.asarray(value, np.float64).item())
            except (TypeError, ValueError):
                raise BadReading(f"{names[0]!r} is {values[given[0]]!r}, which is not a number") from None
        return np.array(row)

    def outside(self, row: np.ndarray) -> tuple[str, ...]:
        """The names of the columns whose values training did not cover.

        :raises BadReading: if a value is not finite or is absurd
        """
        low, high = self.covered
        covered = (low <= row) & (row <= high)
        if np.count_nonzero(covered) == len(row) and min(row.tolist()) > FAULT_CODES[0]:
            return ()
        for i in np.flatnonzero(self.are_codes(row) | ~((self.floor <= row) & (row <= self.ceiling))).tolist():
            if not np.isfinite(row[i]):
                raise BadReading(f"{self.names[i][0]!r} is {row[i]:g}, which is not finite. Check the instrument")
            raise BadReading(
                f"{self.names[i][0]!r} is {row[i]:g}, which is absurd for a value that lay from {self.low[i]:g} to "
                f"{self.high[i]:g} in training. Check the instrument, and its units"
            )
        return tuple(self.names[i][0] for i in np.flatnonzero(~covered).tolist())
