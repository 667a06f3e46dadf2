"""Two constraints on the Q-network's last layer, which has a row for each level of each dimension of the action."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from scipy.linalg import block_diag

from sb3_hodgeflow.data import Log
from sb3_hodgeflow.offline._spaces import takes_few_values

# In the units of the scaled return.
_MARGIN = 1.0


def _level_rows(network: Any) -> list[th.Tensor]:
    return [parameter.detach()[int(network.dueling) :] for parameter in network.q_net[-1].parameters()]


def smoother(policy: Any, log: Log) -> Callable[[], None]:
    """A function that makes Q a parabola in each continuous dimension, so that a level learns from its neighbours."""
    blocks = []
    for count, few in zip(policy.actions.levels.tolist(), takes_few_values(log), strict=True):
        basis = np.linalg.qr(np.vander(np.linspace(-1, 1, count), 3))[0]
        blocks.append(basis @ basis.T if policy.actions.continuous and not few else np.eye(count))
    projection = th.as_tensor(block_diag(*blocks), dtype=th.float32, device=policy.device)

    def smooth() -> None:
        for rows in _level_rows(policy.q_net):
            rows.copy_(projection @ rows)

    return smooth


def nearest_logged(policy: Any, log: Log) -> np.ndarray:
    """For each row: itself if the log used its level, and otherwise the nearest row whose level it used."""
    actions, rows = policy.actions, []
    for offset, count, used in zip(actions.offsets, actions.levels, actions.nearest(log.steps.actions).T, strict=True):
        used = np.unique(used)
        rows.append(offset + used[np.abs(np.arange(count)[:, None] - used).argmin(axis=1)])
    return np.concatenate(rows)


def forbid_unlogged(policy: Any, nearest: np.ndarray) -> None:
    """Score each level that the log never used below a neighbour that it did, in every state."""
    for network in (policy.q_net, policy.q_net_target):
        weights, bias = _level_rows(network)
        weights[:] = weights[nearest]
        bias[:] = bias[nearest] - _MARGIN * th.as_tensor(nearest != np.arange(len(nearest)), device=bias.device)
