"""Double and Dueling DQN: the shared Q-learner, with DQN's Huber loss and one option turned on."""

from typing import Any

from sb3_hodgeflow.fused import FusedQLearner


class DoubleDQN(FusedQLearner):
    """Double DQN (van Hasselt et al., 2016). It takes the arguments of SB3's ``DQN``, and ``fused``."""

    algorithm_name = "DoubleDQN"

    def __init__(self, *args: Any, double_q: bool = True, **kwargs: Any) -> None:
        super().__init__(*args, double_q=double_q, **kwargs)


class DuelingDQN(FusedQLearner):
    """Dueling DQN (Wang et al., 2016). It takes the arguments of SB3's ``DQN``, ``double_q`` and ``fused``."""

    algorithm_name = "DuelingDQN"

    def _policy_arguments(self) -> dict[str, Any]:
        return {"dueling": True, **super()._policy_arguments()}
