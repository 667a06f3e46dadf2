"""``model.export``: a trained agent as a file that runs on the plant."""

from sb3_hodgeflow.export._api import export
from sb3_hodgeflow.export.interface import Interface, Trained

__all__ = ["Interface", "Trained", "export"]
