"""How an ``AutoHFPS`` starts from a log: by a race on the log's simulator, or conservatively on its steps."""

import copy
import sys
from dataclasses import replace
from typing import TYPE_CHECKING

from sb3_hodgeflow._text import printable
from sb3_hodgeflow.auto import plans
from sb3_hodgeflow.hfps import HFPS
from sb3_hodgeflow.identify.batch import FittedPlant
from sb3_hodgeflow.offline import choice, regulators, training
from sb3_hodgeflow.offline.study import Effort, Study
from sb3_hodgeflow.offline.training import Outcome
from sb3_hodgeflow.race.finals import Finalist
from sb3_hodgeflow.race.levels import LevelsEntrant

if TYPE_CHECKING:
    from sb3_hodgeflow.auto.algorithm import AutoHFPS

# The run that a model from a log is set up for.
_RUN_AFTER_A_LOG = 30_000


def learn_conservatively(model: "AutoHFPS", study: Study, effort: Effort) -> Outcome:
    """The log makes the choices. On an environment, a race then decides only between kinds of target."""
    model._goal = study.goal
    model._set_for_the_run(_RUN_AFTER_A_LOG)
    model._choose({"gradient_steps": 2 * model.gradient_steps, "learning_rate": plans.RATE_AFTER_A_LOG})
    model._choose(training.choices_for(study))
    model._setup_lr_schedule()
    model._make_policy()
    outcome = HFPS._learn_conservatively(model, study, effort)
    model._reasons = outcome.reasons
    model._choose({"n_steps": outcome.stage.n_steps, "td_clip": outcome.stage.later_td_clip})
    if (agent := model._agent()) is not None:
        model._of_the_log = Finalist(LevelsEntrant.kind, "learned from the log alone", copy.deepcopy(agent))
    return outcome


def learn_on(model: "AutoHFPS", plant: FittedPlant, effort: Effort, log_alone: bool) -> None:
    """Race on the simulator. Its finalists are then judged anew, beside a regulator tuned on all members.

    :param log_alone: whether the model has no environment, whose reward would take the place of the log's costs
    """
    if effort.progress_bar or model.verbose:
        found = ["The objective, with what the log gave:", *f"{plant.objective}\n{plant.fit}".splitlines()]
        print(*map(printable, found), sep="\n  ", file=sys.stderr)
    tuned = regulators.tuned_regulators(plant)
    model.objective = replace(plant.objective, tolerance={}, prices={})  # They are in the simulator's reward.
    model._set_for_the_run(_RUN_AFTER_A_LOG)
    # The race knows only the objective, so its entrants would let go of what else the user's controller holds.
    is_settled = bool(log_alone and tuned and plant.also_held)
    HFPS._learn_on(model, plant, effort._replace(n_updates=1) if is_settled else effort)
    leader = Finalist(LevelsEntrant.kind, "chooses levels of the action", model._agent())  # type: ignore[arg-type]
    winner, reasons = choice.choose(plant, tuned if is_settled else [*tuned, *(model.finalists or [leader])], log_alone)
    if is_settled:
        reasons.insert(0, choice.check_what_else_is_held(plant, winner))

    if model._race is not None and not model._race.is_over:
        model._race = None
    model._set_for_the_run(_RUN_AFTER_A_LOG)
    model._choose({"learning_rate": plans.RATE_AFTER_A_LOG})
    model._setup_lr_schedule()
    model.objective = model._settled = plant.objective if log_alone else model.objective
    model._goal, model._charge, model._reasons = model._goal or plant.goal, None, []
    model._adopt(winner, *reasons)
