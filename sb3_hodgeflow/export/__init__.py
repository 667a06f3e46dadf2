"""``model.export``: a trained model as a file that runs on the plant."""

from sb3_hodgeflow.export._api import export

__all__ = ["export"]
