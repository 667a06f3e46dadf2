"""The paper's environments. Importing this module registers ``hodgeflow/{Task}{Regime}-v0``."""

from sb3_hodgeflow.envs.point_mass import PointMass
from sb3_hodgeflow.envs.registry import register_environments

register_environments()

__all__ = ["PointMass"]
