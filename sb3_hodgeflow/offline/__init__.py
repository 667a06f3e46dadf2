"""Conservative training on a log, and estimates of a model's return from one."""

from sb3_hodgeflow.offline._estimate import estimate_return

__all__ = ["estimate_return"]
