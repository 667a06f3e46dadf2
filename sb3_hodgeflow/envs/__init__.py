"""Two plants with their usual controllers, and the paper's tasks. Importing this module registers ``hodgeflow/…``."""

from sb3_hodgeflow.envs.heater import Heater, PIController
from sb3_hodgeflow.envs.inventory import BaseStock, Inventory
from sb3_hodgeflow.envs.point_mass import PointMass
from sb3_hodgeflow.envs.registry import register_environments

register_environments()

__all__ = ["BaseStock", "Heater", "Inventory", "PIController", "PointMass"]
