"""The RL Zoo integration. Importing this module does not import the Zoo; calling :func:`register` does."""

from sb3_hodgeflow.zoo.registration import default_config, register

__all__ = ["default_config", "register"]
