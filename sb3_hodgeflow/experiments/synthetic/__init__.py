"""The paper's Algorithm 1 with tables and with linear features, and the two studies of its Figure 1."""

from sb3_hodgeflow.experiments.synthetic.linear import LinearHFPS, LinearTD
from sb3_hodgeflow.experiments.synthetic.tabular import TabularHFPS, TabularQLearning

__all__ = ["LinearHFPS", "LinearTD", "TabularHFPS", "TabularQLearning"]
