"""The fast CPU update for MLP policies. The algorithms get it by subclassing :class:`FusedQLearner`."""

from sb3_hodgeflow.fused.learner import FusedQLearner

__all__ = ["FusedQLearner"]
