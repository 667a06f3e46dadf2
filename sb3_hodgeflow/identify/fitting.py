"""From a log and an objective to a fitted plant, or to the reason why there is none."""

import warnings
from typing import Any

import numpy as np
from gymnasium import spaces
from scipy import stats

from sb3_hodgeflow._options import option, role_option
from sb3_hodgeflow.identify import excitation, sticking
from sb3_hodgeflow.identify.batch import FittedPlant
from sb3_hodgeflow.identify.ensemble import fit_ensemble
from sb3_hodgeflow.identify.feedback import recover
from sb3_hodgeflow.identify.payoff import with_tolerances
from sb3_hodgeflow.identify.proposal import UninformativeLog, propose
from sb3_hodgeflow.identify.roles import roles_of
from sb3_hodgeflow.identify.spaces import action_space_of, valve_space_of
from sb3_hodgeflow.identify.tape import Tape
from sb3_hodgeflow.plant import Log, read_log
from sb3_hodgeflow.plant.objective import Goal, Objective
from sb3_hodgeflow.plant.signals import Layout

SHORTEST_LOG = 200
# The rank correlation with the error beyond which a reward column holds costs.
_COSTS = 0.3
_MOST_DISAGREEMENT = 0.5


def read(source: Any) -> Log:
    """A log with actions. What the reader dropped or guessed is told, unless the caller read it and can see that."""
    log = read_log(source)
    for warning in log.warnings if log is not source else ():
        warnings.warn(f"{log.source}: {warning}", stacklevel=3)
    if log.action_space is None:
        raise ValueError(
            f"{log.source} has no actions. Record what the controller did at each step, or name that column: "
            f"{role_option('action', 'valve')}"
        )
    if isinstance(log.action_space, spaces.Dict | spaces.Tuple):
        raise ValueError(f"{log.source} has actions of {log.action_space}: record them as one vector")
    return log


def goal_of(log: Log, objective: Objective | None) -> Goal:
    """The objective by index, with what was left out inferred from the log."""
    if not isinstance(objective, Objective | None):
        raise TypeError(f"objective must be an Objective, as in Objective(track={{'PV': 'SP'}}), got {objective!r}")
    objective, steps = objective or Objective(), log.steps
    goal = with_tolerances(objective.goal(log.observation_columns, log.action_columns), steps.observations)
    if steps.rewards is None:
        return goal
    objective.refuse_costs(log.source)
    sample = slice(None, None, len(log) // 20_000 + 1)
    errors, rewards = np.abs(goal.errors(steps.observations[sample])) @ (1 / goal.tolerance), steps.rewards[sample]
    if np.ptp(errors) and np.ptp(rewards) and stats.spearmanr(errors, rewards)[0] > _COSTS:
        name = log.reward_column.name if log.reward_column else "reward"
        raise ValueError(
            f"The column {name!r} of {log.source} grows with the error, so it holds a cost, which training would "
            f"make as large as it can. Change its sign, or leave it out with {role_option('ignore', name)}"
        )
    return goal


def check_has_aim(log: Log, goal: Goal) -> None:
    if log.steps.rewards is None and not goal.pairs:
        name = log.observation_columns[0].name
        raise ValueError(
            f"{log.source} has no rewards, and no reading with a set point was found. Name the reading and its set "
            f"point, as in {option('track', {name: 'SP'})} or {option('track', {name: 50})}. Or record how good each "
            f"step was, and name that column: {role_option('reward', 'profit')}"
        )


def fit_plant(log: Log, goal: Goal, action_space: spaces.Space | None = None) -> FittedPlant:
    """:param action_space: by default, the one that follows from the log

    :raises UninformativeLog: if the log does not show how the plant responds
    """
    if action_space is None:
        action_space = valve_space_of(log) if goal.pairs else action_space_of(log)
    tape, acted = Tape.of(log), Layout(action_space, "action")
    if not len(tape):
        raise UninformativeLog(f"{log.source} is too short: no step in it is followed by another.")
    names = [column.name for column in (*log.observation_columns, *log.action_columns)]
    tracked = np.array([pair.reading for pair in goal.pairs], int)

    rival, scatter = recover(tape, goal, acted.low, acted.high)

    def refusal(reason: str) -> UninformativeLog:
        ramping = [valve for valve in tape.valves if goal.pairs and sticking.ramps_in_vain(tape, goal, valve)]
        hint = (
            f" {excitation.listed(names, np.array(ramping))} ran a long way while the error stayed, so that valve may "
            "stick or be shut off. No controller mends that: have it checked first."
        )
        text = f"{log.source} cannot show how the plant responds: {reason}.{hint if ramping else ''}"
        return UninformativeLog(text, propose(log, tape, rival, acted))

    if (usable := np.count_nonzero(~tape.last | tape.terminated)) < SHORTEST_LOG:
        raise refusal(
            f"it is too short. It has {usable:,} steps that end an episode or are followed by another, and at least "
            f"{SHORTEST_LOG} are needed. Record some thousands of consecutive steps"
        )
    if not len(tape.valves):
        still = excitation.listed(names, np.arange(tape.width, len(names))[:10])
        raise refusal(f"the action ({still}) never changes. Record a log in which it does")
    for valve in tape.valves if goal.pairs and not acted.whole.any() else ():
        if band := sticking.sticking_band(tape, valve, tracked):
            raise UninformativeLog(
                f"The valve {names[valve]!r} in {log.source} sticks: the plant answers only once it has been moved by "
                f"about {band:.2g}. No controller mends that. Have the valve serviced, and record a new log."
            )

    roles = roles_of(tape, goal)
    if goal.pairs and (reason := excitation.what_is_missing(tape, roles, rival, goal, names)):
        raise refusal(reason)
    ensemble = fit_ensemble(tape, roles, rival)
    if not ensemble.models:
        raise refusal(
            "the controller in service could not hold any of the models that fit it best, so they describe the "
            "feedback and not the plant"
        )
    plant = FittedPlant(log, goal, action_space, tape, roles, ensemble, rival, scatter)
    if goal.pairs and plant.fit.disagreement > _MOST_DISAGREEMENT:
        raise refusal(
            f"models that fit it equally well differ by {plant.fit.disagreement:.0%} in how far a valve moves a reading"
        )
    return plant
