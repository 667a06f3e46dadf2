"""HodgeFlow Policy Search."""

from sb3_hodgeflow.hfps.algorithm import HFPS
from sb3_hodgeflow.hfps.policies import CnnPolicy, MlpPolicy, MultiInputPolicy

__all__ = ["HFPS", "CnnPolicy", "MlpPolicy", "MultiInputPolicy"]
