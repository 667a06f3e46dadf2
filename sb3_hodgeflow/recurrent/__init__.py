"""One recurrent Q-learner with sequence replay, and the four algorithms that configure it."""

from sb3_hodgeflow.recurrent.algorithms import ADRQN, DRQN, R2D2, RecurrentHFPS
from sb3_hodgeflow.recurrent.policies import CnnLstmPolicy, MlpLstmPolicy, MultiInputLstmPolicy

__all__ = ["ADRQN", "DRQN", "R2D2", "CnnLstmPolicy", "MlpLstmPolicy", "MultiInputLstmPolicy", "RecurrentHFPS"]
