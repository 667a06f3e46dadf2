"""Clocks and schedules. They jump at exact values, which smooth fits miss, and history would get the credit."""

import numpy as np
from scipy.spatial import KDTree

from sb3_hodgeflow.diagnostics._encoding import Encoded

_MAX_ROWS = 4_000  # to choose on
_NEARLY_EXACT = 0.25  # an error, as a share of the variance: a jump between two rows is missed once in a while


def follow_clocks(data: Encoded, residuals: np.ndarray, known: np.ndarray, train: np.ndarray) -> None:
    """Where the clocks alone fix a target, predict it by the training row with the nearest time, in place."""
    train = train[data.has_next[train]]
    if len(train) < 2:
        return
    early, late = np.array_split(train, 2)
    late = late[:_MAX_ROWS]
    targets = data.targets
    # Each clock alone, then the finest ones together, as for a sine and a cosine, or hours and minutes.
    options = [*data.clocks, *(np.concatenate(data.clocks[:n]) for n in range(2, len(data.clocks) + 1))]
    errors = np.array(
        [
            np.square(targets[late] - targets[_nearest(data.present[:, columns], early, late)]).mean(axis=0)
            for columns in options
        ]
    )
    to_beat = np.minimum(_NEARLY_EXACT * targets[late].var(axis=0), np.square(residuals[late]).mean(axis=0))
    best = np.where(errors.min(axis=0) < to_beat, errors.argmin(axis=0), -1)
    for option in np.unique(best[best >= 0]):
        nearest, chosen = _nearest(data.present[:, options[option]], train, np.arange(len(targets))), best == option
        residuals[:, chosen] = (targets[:, chosen] - targets[nearest][:, chosen]) * known[:, chosen]


def _nearest(points: np.ndarray, among: np.ndarray, rows: np.ndarray) -> np.ndarray:
    distinct, first = np.unique(points[among], axis=0, return_index=True)
    return among[first[KDTree(distinct).query(points[rows])[1]]]
