"""Gymnasium wrappers that hide state, delay rewards, discretise actions, or add memory."""

from sb3_hodgeflow.wrappers.action_grid import ActionGrid
from sb3_hodgeflow.wrappers.corruption import NoisyObservation, StickyObservation
from sb3_hodgeflow.wrappers.delay import DelayedReward
from sb3_hodgeflow.wrappers.history import ObservationHistory
from sb3_hodgeflow.wrappers.hold import HoldLastAction

__all__ = [
    "ActionGrid",
    "DelayedReward",
    "HoldLastAction",
    "NoisyObservation",
    "ObservationHistory",
    "StickyObservation",
]
