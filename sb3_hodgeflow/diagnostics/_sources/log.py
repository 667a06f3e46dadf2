"""A ``Log`` as trajectories."""

import numpy as np

from sb3_hodgeflow.diagnostics._trajectories import Column, Trajectories
from sb3_hodgeflow.plant import Log


def from_log(log: Log) -> Trajectories:
    steps, last = log.steps, np.roll(log.steps.first, -1)
    following, terminated = np.roll(steps.observations, -1, axis=0), np.zeros(len(log), bool)
    following[last], terminated[last] = steps.final, steps.terminated
    return Trajectories(
        source=log.source,
        observations=[
            Column(column.name, steps.observations[:, i], following[:, i], column.categorical)
            for i, column in enumerate(log.observation_columns)
        ],
        actions=[
            Column(column.name, steps.actions[:, i], None, column.categorical)
            for i, column in enumerate(log.action_columns)
        ],
        rewards=steps.rewards,
        terminated=terminated,
        first=steps.first,
        logged=not log.from_environment,
        roles=log.roles,
        warnings=list(log.warnings),
    )
