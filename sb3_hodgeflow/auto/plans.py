"""The settings that all of ``AutoHFPS``'s learners share, and those in which they differ."""

import math
from typing import Any, NamedTuple

from sb3_hodgeflow.runtime.memory import Memory
from sb3_hodgeflow.runtime.spaces import Actions

#: Environment steps between rounds of updates. Calls from Python cost less in rounds.
ROUND = 16
SHARED: dict[str, Any] = {
    "learning_rate": "lin_3e-3",
    "buffer_size": 1_000_000,
    "batch_size": 64,
    "tau": 0.15,
    "target_update_interval": ROUND,
    "double_q": True,
    "topo_weight": 0.0,
    "potential_steps": 0,
    "normalize": True,
    "exploration_fraction": 0.2,
    "exploration_final_eps": 0.02,
    "exploration_hold": 30,
    "action_levels": 21,
}
#: A model that starts from a log moves more carefully.
RATE_AFTER_A_LOG = "lin_2e-3"
NETWORK: dict[str, Any] = {"net_arch": [64, 64], "layer_norm": True, "dueling": True}
# From this many choices, a discrete action may be an amount, such as the size of an order.
_FEWEST_AMOUNTS = 5


def buffer_size(width: int) -> int:
    """Fewer steps of a wide observation, so that a full buffer stays within a few GB."""
    return min(SHARED["buffer_size"], max(50_000_000 // width, 10_000))


def for_the_run(total_timesteps: int, n_envs: int, train_freq: int | None) -> dict[str, Any]:
    """The settings that follow from the run's length, and from ``train_freq`` if the user gave it in steps."""
    frequency = train_freq or max(ROUND // n_envs, 1)
    updates_per_step = min(max(0.5 * math.sqrt(1e5 / max(total_timesteps, 1)), 0.25), 0.5)
    return {
        "learning_starts": min(max(total_timesteps // 20, min(total_timesteps // 6, 1000)), 5000),
        "train_freq": frequency,
        "gradient_steps": max(round(updates_per_step * frequency * n_envs), 1),
    }


class Plan(NamedTuple):
    """What sets one learner apart. Saved models record this class's path."""

    gamma: float
    n_steps: int
    memory: Memory
    td_clip: float
    action_degree: Any = None

    def __str__(self) -> str:
        memory = self.memory
        parts = [f"the last {memory.window} step{'s' * (memory.window > 1)}"] * (memory.window > 0)
        parts += ["running averages"] * bool(memory.traces) + ["the first observation"] * memory.first
        ahead = f"looks about {1 / (1 - self.gamma):.0f} steps ahead" if self.gamma < 1 else "looks to the end"
        shape = ", treats actions as amounts" * (self.action_degree is not None)
        return f"remembers {', '.join(parts) or 'nothing'}, {ahead}{shape}, and has {self.n_steps}-step targets"


#: The first learner of a race. It is far-sighted, and so often the last to show its worth.
FAVOURITE = Plan(0.99, 5, Memory(), 1.0)


def entrants(window: int, actions: Actions, fixed: dict[str, Any]) -> list[Plan]:
    """The learners of a race.

    :param window: the past steps that the task seems to need
    :param fixed: the fields of ``Plan`` that the user gave
    """
    some, more, averages = window and window + 1, max(window + 1, 4), (8, 32)
    stiff, supple = (2, 4) if actions.continuous else (None, None)
    steady = Plan(0.98, 1, Memory(more, averages if more > 8 else ()), 0.3, stiff)
    plans = [
        FAVOURITE._replace(memory=Memory(some), action_degree=stiff),
        # The next two regulate. Averages reveal a slow disturbance, as a PI controller's integral does, and a tight
        # clip keeps the large TD errors of upsets from drowning the small differences between actions.
        steady,
        Plan(0.9, 1, Memory(more + min(2 * window, 8), averages), 0.03, supple),
        Plan(0.99, 5, Memory(min(more, 4), (8, 64), True), 1.0, supple),
    ]
    if actions.levels.max() >= _FEWEST_AMOUNTS:  # Only a trial can tell.
        plans.append(steady._replace(action_degree=2))
    return _distinct(plans, fixed)


def after_a_log(kept: Plan, fixed: dict[str, Any]) -> list[Plan]:
    """Learners that all start from what a log taught. A log often cannot show which targets suit the plant."""
    return _distinct([kept, kept._replace(n_steps=5, td_clip=1.0), kept._replace(n_steps=1, td_clip=0.05)], fixed)


def _distinct(plans: list[Plan], fixed: dict[str, Any]) -> list[Plan]:
    plans = [plan._replace(**fixed) for plan in plans]
    return [plan for place, plan in enumerate(plans) if plan not in plans[:place]]
