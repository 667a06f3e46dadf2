"""``AutoHFPS``: HFPS that chooses its own memory, horizon and length of targets."""

from sb3_hodgeflow.auto.algorithm import AutoHFPS

__all__ = ["AutoHFPS"]
