"""Controllers from a log, by way of a simulator or by conservative training, and estimates of their return."""

from sb3_hodgeflow.offline.estimate import estimate_return

__all__ = ["estimate_return"]
