"""The actor-critic form of the paper's Algorithm 1. It is experimental: the paper never evaluates it."""

from sb3_hodgeflow.actor_critic.algorithm import HodgeActorCritic
from sb3_hodgeflow.actor_critic.policies import CnnPolicy, MlpPolicy, MultiInputPolicy

__all__ = ["CnnPolicy", "HodgeActorCritic", "MlpPolicy", "MultiInputPolicy"]
