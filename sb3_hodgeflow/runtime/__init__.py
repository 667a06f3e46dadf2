"""What a trained agent needs to act, in NumPy alone. The source of these modules goes into exported controllers."""

from sb3_hodgeflow.runtime.memory import Memory

__all__ = ["Memory"]
