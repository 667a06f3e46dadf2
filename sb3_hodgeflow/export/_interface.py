"""What an exported controller takes from the plant and gives to it, and the models for which that cannot be told."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from sb3_hodgeflow.common import normalization, wrapping
from sb3_hodgeflow.learning.spaces import describe_observations, parts_of
from sb3_hodgeflow.plant.signals import Column, Layout
from sb3_hodgeflow.runtime.plant import Grid, Normalizer
from sb3_hodgeflow.runtime.spaces import Observations
from sb3_hodgeflow.wrappers.history import _LIMIT as HISTORY_LIMIT

_WITH_MEMORY = "Train without it, with AutoHFPS, HFPS(..., memory=4) or RecurrentHFPS, whose memory is in the model"
_WAYS_OUT = {
    "ObservationHistory": _WITH_MEMORY,
    "FrameStackObservation": _WITH_MEMORY,
    "HistoryWrapper": _WITH_MEMORY,
    "VecFrameStack": _WITH_MEMORY,
    "NormalizeObservation": "Train with HFPS(..., normalize=True) or under VecNormalize in its place",
}
_HOLD = "Train without it. If the plant itself has a command to hold, register the wrapped environment with Gymnasium"


@dataclass(frozen=True)
class Interface:
    """:param observation_space: as the plant gives it
    :param transposed: the keys of the images whose channels the model reads first
    :param caveats: sentences on what the file leaves to its user
    """

    observation_space: spaces.Space
    action_space: spaces.Space
    observation_columns: tuple[Column, ...]
    action_columns: tuple[Column, ...]
    normalizer: Normalizer | None
    grid: Grid | None
    transposed: frozenset[str | None]
    caveats: tuple[str, ...]

    @classmethod
    def of(cls, model: Any) -> "Interface":
        """:raises ValueError: with the way out, if the model needs something that a file cannot hold"""
        under, caveats = _wrapping_of(model)
        parts = parts_of(model.observation_space)
        transposed = frozenset(key for key, part in parts.items() if under.transposed and is_image_space(part))
        for key in transposed:
            parts[key] = spaces.Box(0, 255, (*parts[key].shape[1:], parts[key].shape[0]), np.uint8)
        seen = parts[None] if None in parts else spaces.Dict(list(parts.items()))  # type: ignore[arg-type]
        acted = model.action_space if under.grid is None else _grid_space(under.grid)
        named = model._columns or wrapping.declared_columns(model.env, under) or {}
        return cls(
            seen,
            acted,
            _columns(named.get("observations"), seen, "observation"),
            _columns(named.get("actions"), acted, "action"),
            _normalizer(under.statistics, model.observation_space),
            under.grid,
            transposed,
            caveats,
        )

    @property
    def observations(self) -> Observations:
        return describe_observations(self.observation_space)

    @property
    def action_labels(self) -> list[dict[Any, Any] | None]:
        """For each dimension, the label of each value. In a ``Box``, a number stands for itself."""
        in_box = isinstance(self.action_space, spaces.Box)
        return [
            {label if in_box and not column.is_text else i: label for i, label in enumerate(column.labels)} or None
            for column in self.action_columns
        ]


def _wrapping_of(model: Any) -> tuple[wrapping.Wrapping, tuple[str, ...]]:
    under, unsure = model._trained_under, []
    if under is None:  # A model of format 1: only the environment that it was loaded with can tell.
        under = wrapping.describe(model.env)
        if model._trained_normalized and normalization.lost_statistics(model.get_vec_normalize_env()):
            raise ValueError(
                "The model was trained under VecNormalize, and its file is too old to hold the statistics. Export it "
                f"from Python: {type(model).__name__}.load(path, env=VecNormalize.load(statistics, env)).export(file)"
            )
        under.statistics = under.statistics if model._trained_normalized else None
        if _ends_in_history(model.observation_space):
            under.added += ("ObservationHistory",)
        if model.env is None:
            unsure.append(
                "The model's file is too old to say which wrappers it was trained under. If there were any, such as "
                "ActionGrid, load the model with its environment and export it again."
            )
    ways_out = _WAYS_OUT | ({"HoldLastAction": _HOLD} if "HoldLastAction" in under.added else {})
    for name in ways_out.keys() & {*under.added, *under.own}:
        raise ValueError(f"The model was trained under {name}, which an export cannot hold. {ways_out[name]}")
    if under.grid is not None and model.action_space != spaces.Discrete(math.prod(map(len, under.grid.axes))):
        raise ValueError("A wrapper outside ActionGrid changes the actions. Train with action_levels in their place")
    if under.added:
        unsure.append(
            f"The model was trained under {', '.join(under.added)}, which the export does not hold. Whatever that does "
            "to observations or actions must also be done around the controller."
        )
    for sentence in unsure:
        warnings.warn(sentence, stacklevel=5)
    own = f"It takes and gives what the registered environment does, after its {', '.join(under.own)}."
    return under, (*unsure, *[own] * bool(under.own))


def _ends_in_history(space: spaces.Space) -> bool:
    if not isinstance(space, spaces.Box) or len(space.shape) != 1 or len(space.low) < 3:
        return False
    bounded = (space.low == -HISTORY_LIMIT) & (space.high == HISTORY_LIMIT)
    return bool(bounded[len(bounded) // 2 :].all() and not bounded.all())


def _grid_space(grid: Grid) -> spaces.Box:
    low, high = grid.point(0), grid.point(math.prod(map(len, grid.axes)) - 1)
    return spaces.Box(low, high, dtype=low.dtype.type)


def _columns(named: list[dict[str, Any]] | None, space: spaces.Space, name: str) -> tuple[Column, ...]:
    columns = Layout(space, name).columns
    if named is None or len(named) != len(columns):
        return columns
    return tuple(Column(str(one["name"]), str(one["unit"] or ""), tuple(one["labels"] or ())) for one in named)


def _normalizer(statistics: wrapping.Statistics | None, space: spaces.Space) -> Normalizer | None:
    if statistics is None or statistics.observations is None:
        return None
    moments = statistics.observations if isinstance(statistics.observations, dict) else {None: statistics.observations}
    columns = []
    for key, part in parts_of(space).items():
        rows = np.tile([[0.0], [1.0], [np.inf]], math.prod(part.shape))
        if key in moments:
            rows[0], rows[1] = np.ravel(moments[key].mean), np.sqrt(np.ravel(moments[key].var) + statistics.epsilon)
            rows[2] = min(statistics.clip, float(np.finfo(np.float32).max))
        columns.append(rows)
    return Normalizer(*np.hstack(columns))
