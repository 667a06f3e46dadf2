"""A table with a row per step: the observation, the action taken on it, and the reward that followed."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from sb3_hodgeflow.diagnostics._sources.cells import Cells
from sb3_hodgeflow.diagnostics._sources.roles import assign_roles
from sb3_hodgeflow.diagnostics._trajectories import Column, Trajectories, check_size, next_row, starts_after


def read_table(frame: pd.DataFrame, source: str, columns: Mapping[str, Any], decimal: str = ".") -> Trajectories:
    """Read a DataFrame. Errors name rows by its index.

    :param columns: the columns to use for some of the roles, in place of those that their names suggest
    """
    check_size(source, len(frame), max(frame.shape[1], 1))
    cells = _by_name(frame, source, decimal)
    warnings: list[str] = []
    roles = assign_roles(
        list(cells), columns, lambda name: cells[name].rises(), lambda name: cells[name].holds_dates(), warnings
    )
    one = {role: cells[names[0]] for role, names in roles.items()}
    terminated, truncated = (
        one[role].flags() if role in one else np.zeros(len(frame), bool) for role in ("terminated", "truncated")
    )
    if "terminated" in one and one["terminated"].name.casefold().startswith("done"):
        terminated = terminated & ~truncated

    episodes = one["episode"].identifiers() if "episode" in one else np.zeros(len(frame), int)
    order = np.arange(len(frame))
    if np.count_nonzero(np.diff(episodes)) > len(frame) / 2:
        order = np.argsort(episodes, kind="stable")  # Parallel environments write their rows in turn.
    first = starts_after((terminated | truncated)[order] | (np.diff(episodes[order], append=-1) != 0))
    for name in roles.get("time", []):
        if (times := cells[name].times()) is None:
            warnings.append(f"Column {name!r} could not be read as time, so it was not checked for gaps.")
        else:
            first = first | _breaks(source, name, times[order], frame.index[order], first, warnings)

    def column(name: str, observed: bool) -> Column:
        values, is_label = cells[name].numbers_or_labels(warnings)
        return Column(name, values[order], next_row(values[order], first) if observed else None, is_label)

    return Trajectories(
        source=source,
        observations=[column(name, True) for name in roles["observation"]],
        actions=[column(name, False) for name in roles.get("action", [])],
        rewards=one["reward"].numbers()[order] if "reward" in one else None,
        terminated=terminated[order],
        first=first,
        logged=True,
        roles=roles,
        warnings=warnings,
    )


def _by_name(frame: pd.DataFrame, source: str, decimal: str) -> dict[str, Cells]:
    if frame.empty:
        raise ValueError(f"{source} has no rows of data")
    # A named or dated index, such as (episode, step), holds columns too.
    levels = [
        (name or "time", pd.Series(frame.index.get_level_values(i), frame.index))
        for i, name in enumerate(frame.index.names)
        if (name is not None or frame.index.dtype.kind in "mM") and (name or "time") not in frame.columns
    ]
    cells: dict[str, Cells] = {}
    for position, (label, values) in enumerate([*frame.items(), *levels]):
        name = str(label).strip()
        if not name and values.isna().all():
            continue
        name = name or f"Unnamed: {position}"
        if name in cells:
            raise ValueError(f"{source} has two columns named {name!r}: give each its own name")
        cells[name] = Cells(source, name, values, decimal)
    return cells


def _breaks(
    source: str, name: str, times: np.ndarray, labels: pd.Index, first: np.ndarray, warnings: list[str]
) -> np.ndarray:
    """Mark the rows that do not follow the one before: after a gap, or where the clock starts again."""
    steps = np.where(first, np.nan, np.diff(times, prepend=np.nan))
    known = steps[np.isfinite(steps)]

    def warn(rows: np.ndarray, what: str, consequence: str) -> None:
        if rows.any():
            warnings.append(
                f"Column {name!r} {what} (count: {rows.sum():,}, first at row {labels[rows][0]}). {consequence}"
            )

    warn(~np.isfinite(times), "has missing or unreadable times", "Gaps cannot be seen there.")
    if not len(known):
        return np.zeros_like(first)
    backwards = steps < 0
    if np.sum(backwards & (times > np.nanmin(times))) > 0.25 * len(known):
        raise ValueError(
            f"{source}: column {name!r} runs backwards at row {labels[backwards][0]} and {backwards.sum() - 1:,} more. "
            "Sort the rows by episode, then by time"
        )
    warn(backwards, "goes back", "Each such row is read as the start of an episode.")
    usual = np.median(known)
    if usual <= 0:  # The clock is coarser than the steps.
        return backwards
    warn(steps == 0, "repeats a time", "A row that was logged twice can look like memory.")
    gaps = steps > 1.5 * usual
    if gaps.sum() > 0.2 * len(known):
        warn(gaps, "is uneven, with many gaps", "Uneven steps can look like memory: resample to a fixed interval.")
        return backwards
    warn(gaps, "has gaps", "No history is taken across a gap.")
    return backwards | gaps
