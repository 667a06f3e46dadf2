"""The machinery behind ``hodgeflow train``. The command and its files are the public interface.

``runner`` takes a job, ``on_plant`` or ``on_log``, through its stages in a ``folder``. The job's ``outcome`` holds an
``answer``, and ``page`` shows it.
"""

from sb3_hodgeflow.job.folder import CONTROLLER, REPORT
from sb3_hodgeflow.job.on_log import LogJob
from sb3_hodgeflow.job.on_plant import PlantJob
from sb3_hodgeflow.job.runner import Job, run

__all__ = ["CONTROLLER", "REPORT", "Job", "LogJob", "PlantJob", "run"]
