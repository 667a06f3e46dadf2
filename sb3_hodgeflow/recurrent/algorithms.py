"""The recurrent algorithms. Each only sets the options of :class:`RecurrentQLearner`, and takes all of them."""

import math
from typing import Any, ClassVar

from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import Schedule

from sb3_hodgeflow.recurrent.learner import RecurrentQLearner
from sb3_hodgeflow.recurrent.policies import HFPSCnnLstmPolicy, HFPSMlpLstmPolicy, HFPSMultiInputLstmPolicy

_R2D2_POLICY = {"previous_action": True, "dueling": True, "initial_time_scale": 32}
_R2D2_OPTIONS = {
    "stored_state": True,
    "burn_in": 8,
    "n_steps": 5,
    "double_q": True,
    "value_rescaling": True,
    "priority_exponent": 0.9,
}


class DRQN(RecurrentQLearner):
    """Deep recurrent Q-network (Hausknecht and Stone, 2015): random subsequences, each from a zero state."""

    algorithm_name = "DRQN"


class ADRQN(RecurrentQLearner):
    """Action-specific DRQN (Zhu et al., 2017): the previous action is embedded and fed with the observation."""

    algorithm_name = "ADRQN"
    policy_defaults: ClassVar[dict[str, Any]] = {"previous_action": True}


class R2D2(RecurrentQLearner):
    """R2D2 (Kapturowski et al., 2019) in one process, with vector environments as its actors.

    It has stored states, a burn-in, 5-step Double Q targets, a dueling head, value rescaling, prioritised
    sequences and the squared loss.
    """

    algorithm_name = "R2D2"
    policy_defaults = _R2D2_POLICY

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **{**_R2D2_OPTIONS, "td_clip": math.inf, **kwargs})


class RecurrentHFPS(RecurrentQLearner):
    """R2D2 with the potential and gate of ``HFPS``, and their arguments. The potential reads the LSTM's output."""

    algorithm_name = "RecurrentHFPS"
    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpLstmPolicy": HFPSMlpLstmPolicy,
        "CnnLstmPolicy": HFPSCnnLstmPolicy,
        "MultiInputLstmPolicy": HFPSMultiInputLstmPolicy,
    }
    policy_defaults = _R2D2_POLICY

    def __init__(
        self,
        *args: Any,
        topo_weight: float = 0.5,
        gate_power: float = 2.0,
        td_clip: float = 10.0,
        potential_steps: int = 1,
        potential_learning_rate: float | Schedule | str | None = None,
        max_rescale: float = 2.0,
        differential: str = "plain",
        **kwargs: Any,
    ) -> None:
        self.topo_weight, self.gate_power, self.max_rescale = topo_weight, gate_power, max_rescale
        self.potential_steps, self.potential_learning_rate = potential_steps, potential_learning_rate
        self.differential = differential
        super().__init__(*args, **{**_R2D2_OPTIONS, "td_clip": td_clip, **kwargs})
