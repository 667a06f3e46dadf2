"""The HFPS algorithm. Its update is ``QLearner._update`` with ``PotentialLearner._steer``."""

from typing import Any, ClassVar, Literal

import torch as th
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, Schedule

from sb3_hodgeflow.common.potential import PotentialLearner
from sb3_hodgeflow.common.q_learner import dqn_arguments
from sb3_hodgeflow.fused import FusedQLearner
from sb3_hodgeflow.hfps.policies import CnnPolicy, MlpPolicy, MultiInputPolicy


class HFPS(PotentialLearner, FusedQLearner):
    """HodgeFlow Policy Search (Zhang, Tang and Lan).

    A DQN in which a potential network splits each TD error into an integrable part and a residual, and a gate
    mixes the integrable part into the Q update. It takes every argument of SB3's ``DQN``, and these:

    :param topo_weight: λ_max in [0, 1]. At 0 the potential is trained and logged, but does not steer Q
    :param gate_power: p in λ = λ_max q^p, where q is the quality of the fit. 0 gives a fixed mix
    :param td_clip: Δ_max, the bound on the TD error and on its integrable part
    :param potential_steps: K, the potential's gradient steps on each minibatch. At 0 there is no potential update
    :param potential_learning_rate: a float, a schedule or ``"lin_<rate>"``. ``None`` follows ``learning_rate``
    :param max_rescale: cap, of at least 1, on the factor that restores the TD error's norm after mixing
    :param differential: ``"plain"`` (u′ − u), ``"de_rham"`` (u′ − γ u) or ``"bellman"`` (γ u′ − u)
    :param double_q: choose the next action with the online network (Double Q-learning)
    :param fused: ``"auto"`` uses the fast CPU update where it applies, ``True`` demands it, ``False`` uses autograd
    """

    algorithm_name = "HFPS"
    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": MlpPolicy,
        "CnnPolicy": CnnPolicy,
        "MultiInputPolicy": MultiInputPolicy,
    }
    policy: MlpPolicy

    # The arguments are spelt out, rather than passed on as **kwargs, for editors and help().
    def __init__(
        self,
        policy: str | type[MlpPolicy],
        env: GymEnv | str,
        learning_rate: float | Schedule = 3e-4,
        buffer_size: int = 100_000,
        learning_starts: int = 1000,
        batch_size: int = 64,
        tau: float = 1.0,
        gamma: float = 0.99,
        train_freq: int | tuple[int, str] = 4,
        gradient_steps: int = 1,
        replay_buffer_class: type[ReplayBuffer] | None = None,
        replay_buffer_kwargs: dict[str, Any] | None = None,
        optimize_memory_usage: bool = False,
        n_steps: int = 1,
        target_update_interval: int = 1000,
        exploration_fraction: float = 0.1,
        exploration_initial_eps: float = 1.0,
        exploration_final_eps: float = 0.05,
        max_grad_norm: float = 10,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
        *,
        topo_weight: float = 0.5,
        gate_power: float = 2.0,
        td_clip: float = 10.0,
        potential_steps: int = 1,
        potential_learning_rate: float | Schedule | str | None = None,
        max_rescale: float = 2.0,
        differential: str = "plain",
        double_q: bool = False,
        fused: bool | Literal["auto"] = "auto",
    ) -> None:
        self.topo_weight, self.gate_power, self.max_rescale = topo_weight, gate_power, max_rescale
        self.td_clip, self.differential = td_clip, differential
        self.potential_steps, self.potential_learning_rate = potential_steps, potential_learning_rate
        super().__init__(**dqn_arguments(locals()), double_q=double_q, fused=fused)
