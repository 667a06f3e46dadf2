"""``Log``: what a plant did, as episodes of observations, actions and rewards."""

import os
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from sb3_hodgeflow.plant.saved import Declaration, write_csv
from sb3_hodgeflow.plant.signals import Column, Layout
from sb3_hodgeflow.plant.steps import Steps


class Episode(NamedTuple):
    """An unbroken run of T steps. Observations and actions are batches of the log's spaces' values."""

    observations: Any  # T + 1
    actions: Any  # T, or None
    rewards: np.ndarray | None  # T
    terminated: bool  # False if the run was merely cut, by a time limit, a gap or the end of the log
    from_start: bool  # False if the run begins within an episode, after a gap


@dataclass(frozen=True, eq=False, repr=False)
class Log:
    """Made by ``read_log`` and ``record``. ``len(log)`` counts its steps, and ``print(log)`` shows how it was read.

    Two logs are equal if their steps, columns and spaces are, wherever they came from.

    :param steps: the values as flat matrices. ``episodes`` gives them as values of the spaces
    :param action_space: ``None`` if the log has no actions
    :param roles: for a table, the columns that were given each role
    :param warnings: whatever was dropped, shifted or guessed
    :param from_environment: whether the steps were taken straight from an environment, so cannot be misaligned
    """

    source: str
    steps: Steps
    observation_columns: tuple[Column, ...]
    action_columns: tuple[Column, ...]
    observation_space: spaces.Space
    action_space: spaces.Space | None
    reward_column: Column | None = None
    roles: dict[str, list[str]] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    from_environment: bool = False

    def __len__(self) -> int:
        return len(self.steps.first)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Log):
            return NotImplemented
        return self._declaration() == other._declaration() and all(
            mine is theirs if mine is None or theirs is None else np.array_equal(mine, theirs, equal_nan=True)
            for mine, theirs in zip(self.steps, other.steps, strict=True)
        )

    @property
    def units(self) -> dict[str, str]:
        """The unit of each column that has one."""
        columns = (*self.observation_columns, *self.action_columns, self.reward_column)
        return {column.name: column.unit for column in columns if column and column.unit}

    @cached_property
    def episodes(self) -> tuple[Episode, ...]:
        """The unbroken runs.

        Tables often lack the observation after an episode's last step. That step is then left out, unless it
        terminated the episode: nothing follows termination, so the step's own observation holds the place.
        """
        steps, layout = self.steps, Layout(self.observation_space, "obs")
        starts = np.flatnonzero(steps.first)
        stops = np.append(starts[1:], len(self))
        known = ~np.isnan(steps.final[:, 0])
        final = np.where(known[:, None], steps.final, steps.observations[stops - 1])
        flat = np.empty((len(self) + len(starts), len(layout.columns)), np.result_type(*set(layout.dtypes)))
        for i in range(flat.shape[1]):
            flat[:, i] = np.insert(steps.observations[:, i], stops, final[:, i])
        observations, actions = layout.unflatten(flat), self._actions_in_space()
        stops = stops - ~(known | steps.terminated)
        return tuple(
            Episode(
                _rows(observations, start + run, stop + run + 1),
                _rows(actions, start, stop),
                _rows(steps.rewards, start, stop),
                bool(steps.terminated[run]),
                bool(steps.from_start[run]),
            )
            for run, (start, stop) in enumerate(zip(starts.tolist(), stops.tolist(), strict=True))
            if stop > start
        )

    def _actions_in_space(self) -> Any:
        if self.action_space is None:
            return None
        layout, actions = Layout(self.action_space, "action"), np.array(self.steps.actions, order="C")
        for column, values in zip(self.action_columns, actions.T, strict=True):
            if column.labels and not column.is_text and not isinstance(self.action_space, spaces.Box):
                values[:] = np.searchsorted(column.labels, values)
        return layout.unflatten(actions.clip(layout.low, layout.high, out=actions))

    def action_values(self, action: Any) -> tuple[Any, ...]:
        """What one action of ``action_space`` is in the plant: a label or a number for each action column."""
        if self.action_space is None:
            raise ValueError(f"{self.source} has no actions")
        layout, values = Layout(self.action_space, "action"), []
        for column, value, is_whole in zip(self.action_columns, layout.flatten(action), layout.whole, strict=True):
            if not column.labels:
                values.append(int(value) if is_whole else float(value))
            else:  # Beside a continuous column, a labelled one is part of a Box, and takes its nearest label.
                levels = range(len(column.labels)) if is_whole or column.is_text else column.labels
                values.append(column.labels[np.abs(np.subtract(levels, value)).argmin()])
        return tuple(values)

    def with_spaces(self, observation_space: spaces.Space, action_space: spaces.Space) -> "Log":
        """The same steps as values of an environment's spaces. Columns are matched in order.

        :raises ValueError: if they do not fit. The message gives both shapes, or the value that is out of bounds
        """
        observed, acted = Layout(observation_space, "obs"), Layout(action_space, "action")
        return replace(
            self,
            observation_columns=self._fit("observation", self.observation_columns, self.steps.observations, observed),
            action_columns=self._fit("action", self.action_columns, self.steps.actions, acted),
            observation_space=observation_space,
            action_space=action_space,
        )

    def _fit(self, role: str, columns: Sequence[Column], matrix: np.ndarray, layout: Layout) -> tuple[Column, ...]:
        misfit = f"{self.source} does not fit the environment's {role} space, {layout.space}"
        if len(columns) != len(layout.columns):
            raise ValueError(
                f"{misfit}: the log's {role}s have shape ({len(columns)},), and the environment's "
                f"{layout.space.shape or (len(layout.columns),)}. The log has {_listed(columns) or 'none'}"
            )
        for i, (column, values) in enumerate(zip(columns, matrix.T, strict=True)):
            if column.is_text:
                if layout.space == getattr(self, f"{role}_space"):
                    continue
                raise ValueError(f"{misfit}: column {column.name!r} holds text. Replace it with the space's numbers")
            low, high = layout.low[i], layout.high[i]
            if layout.whole[i]:
                outside = (values < low) | (values > high) | (values != np.round(values))
            else:  # Environments overstep the bounds of their observations, and files round actions.
                slack = np.inf if role == "observation" else 1e-3 * (high - low) + 1e-6 * max(abs(low), abs(high))
                outside = (values < low - slack) | (values > high + slack)
            if outside.any():
                raise ValueError(f"{misfit}: column {column.name!r} holds {values[outside][0]:g}")
        return tuple(
            column if column.is_text else replace(column, labels=(), categorical=wanted.categorical)
            for column, wanted in zip(columns, layout.columns, strict=True)
        )

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write a table that ``read_log`` reads back equal, and in which a spreadsheet takes no text for a formula."""
        write_csv(path, self.steps, self._declaration())

    def _declaration(self) -> Declaration:
        return Declaration(
            self.observation_columns, self.action_columns, self.reward_column, self.observation_space, self.action_space
        )

    def __repr__(self) -> str:
        steps, n_runs = self.steps, len(self.steps.terminated)
        heading = f"Log of {self.source}: {len(self):,} steps in {n_runs:,} episode{'s' * (n_runs > 1)}"
        if cut := np.count_nonzero(~steps.from_start):
            heading += f", {cut:,} of which begin after a gap"
        shown = {
            "observation": _described(self.observation_columns, steps.observations),
            "action": _described(self.action_columns, steps.actions),
            "reward": "none" if steps.rewards is None else _described([self.reward_column], steps.rewards[:, None]),
        }
        shown |= {role: ", ".join(names) for role, names in self.roles.items() if role not in shown}
        rows = [*shown.items(), *(("warning", warning) for warning in self.warnings)]
        lines = [heading]
        for name, text in rows:
            lines += textwrap.wrap(text, 120, initial_indent=f"  {name:<13}", subsequent_indent=" " * 15)
        # A file's names must not reach the terminal as control codes.
        return "\n".join("".join(c if c.isprintable() else "?" for c in line) for line in lines)


def _rows(batch: Any, start: int, stop: int) -> Any:
    if isinstance(batch, dict):
        return {key: _rows(part, start, stop) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(_rows(part, start, stop) for part in batch)
    return None if batch is None else batch[start:stop]


def _listed(columns: Sequence[Column]) -> str:
    return ", ".join(column.name for column in columns[:20]) + (", ..." if len(columns) > 20 else "")


def _described(columns: Sequence[Any], matrix: np.ndarray) -> str:
    parts = []
    for column, values in zip(columns[:40], matrix.T, strict=False):
        taken = ", ".join(map(str, column.labels[:32])) or f"{values.min():.6g} to {values.max():.6g}"
        parts.append(f"{column.name} ({taken} {column.unit}".rstrip() + ")")
    return ", ".join(parts) + (f", and {len(columns) - 40} more" if len(columns) > 40 else "") or "none"
