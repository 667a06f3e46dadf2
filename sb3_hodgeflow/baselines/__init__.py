"""The paper's feed-forward baselines that SB3 lacks."""

from sb3_hodgeflow.baselines.algorithms import DoubleDQN, DuelingDQN

__all__ = ["DoubleDQN", "DuelingDQN"]
