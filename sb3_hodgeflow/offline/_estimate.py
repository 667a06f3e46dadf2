"""``estimate_return``: would a model do better than the controller that wrote a log?"""

import math
import textwrap
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import stats

from sb3_hodgeflow.offline._evaluation import Evaluator
from sb3_hodgeflow.offline._runs import Runs
from sb3_hodgeflow.offline._spaces import action_space_of, in_spaces
from sb3_hodgeflow.offline._survey import Survey, read
from sb3_hodgeflow.plant.controllers import as_controller
from sb3_hodgeflow.plant.signals import Layout

# Shares of the model's actions that the log did not try: above the first is a warning, above the second no estimate.
_SOME_UNTRIED, _MOST_UNTRIED = 0.02, 0.1
_FEWEST_BLOCKS, _FEWEST_STEPS = 5, 1000
# The bootstrap misses the bias of the features, which grows with the change that they are asked to predict.
_BIAS = 0.15
_UNBOUNDED = (-math.inf, math.inf)
_HIDDEN_STATE = (
    "The controller keeps a state of its own, such as an integral, which the log does not hold. Run it to compare it. "
    "If it came from model.controller(), pass the model."
)


@dataclass(frozen=True)
class Estimate:
    """Returns are plain sums of the rewards of ``horizon`` steps. ``print`` gives the answer in words.

    :param value: the model's. It is a mere guess if the interval is infinite
    :param interval: for ``value``, meant to hold the truth 19 times in 20. Infinite if the log cannot tell
    :param logged: the return in the log itself
    :param gain_interval: likewise for ``value − logged``, in which the luck of the log's episodes cancels
    """

    value: float
    interval: tuple[float, float]
    logged: float
    gain_interval: tuple[float, float]
    horizon: int
    warnings: tuple[str, ...]

    @property
    def verdict(self) -> str:
        """``"better"`` or ``"worse"`` than the log, or ``"cannot tell"``."""
        return "better" if self.gain_interval[0] > 0 else "worse" if self.gain_interval[1] < 0 else "cannot tell"

    def __str__(self) -> str:
        size = max(abs(self.logged), abs(self.value))
        digits = min(max(3 - math.floor(math.log10(size)), 0), 12) if size else 0
        value, low, high, logged = (f"{x:,.{digits}f}" for x in (self.value, *self.interval, self.logged))
        span = f"over {self.horizon:,} step{'s' * (self.horizon > 1)}"
        if not math.isfinite(self.interval[0]):
            answer = f"This log cannot tell how well the model would do. Its own return is {logged} {span}."
        else:
            answer = (
                "This log cannot tell whether the model would do better than the logged controller."
                if self.verdict == "cannot tell"
                else f"The model would probably do {self.verdict} than the logged controller."
            )
            answer += f" Its return {span} is about {value}, likely between {low} and {high}. The log's is {logged}."
            answer += " An estimate from a log can be wrong, so watch the model's first runs."
        return "\n".join(textwrap.fill(text, 120) for text in (answer, *(f"Warning: {w}" for w in self.warnings)))


def estimate_return(model: Any, log: Any) -> Estimate:
    """Estimate a model's return from a log alone, by fitted Q evaluation.

    :param model: any model of this package, acting greedily; or a controller, as ``record`` takes it
    :param log: a ``Log``, or anything that ``read_log`` takes
    """
    log = read(log)
    if hasattr(model, "action_space"):
        named, env = getattr(model, "_columns", None), getattr(model, "env", None)
        log = in_spaces(log, model.observation_space, model.action_space, named, env)
    estimate = estimate_with(Evaluator(Survey(log)), model)
    if not hasattr(model, "action_space") and hasattr(getattr(model, "__self__", model), "reset"):
        # The fit takes an action to follow from the log's recent past. For PI controllers, every interval missed.
        warnings = (_HIDDEN_STATE, *estimate.warnings)
        return replace(estimate, interval=_UNBOUNDED, gain_interval=_UNBOUNDED, warnings=warnings)
    return estimate


def estimate_with(evaluator: Evaluator, model: Any) -> Estimate:
    actions = _actions_of(model, evaluator.survey.runs)
    return judge(evaluator, evaluator.returns(actions), evaluator.survey.untried(actions))


def _actions_of(model: Any, runs: Runs) -> np.ndarray:
    """What the model would do at each step, after the steps that were really taken."""
    log = runs.log
    seen = Layout(getattr(model, "observation_space", log.observation_space), "obs")
    acted = Layout(model.action_space if hasattr(model, "action_space") else action_space_of(log), "action")
    act, chosen, applied = as_controller(model), np.empty_like(runs.actions), None
    steps = zip(runs.observations(), runs.actions.clip(acted.low, acted.high), runs.last.tolist(), strict=True)
    for step, (observation, taken, last) in enumerate(steps):
        if applied is None:
            act.reset()
        chosen[step] = acted.flatten(act(seen.unflatten(observation), applied))
        applied = None if last else acted.unflatten(taken)
    if not np.isfinite(chosen).all():
        raise ValueError("The controller returned an action that is not finite (NaN or infinity)")
    return chosen


def judge(evaluator: Evaluator, returns: np.ndarray, untried: float) -> Estimate:
    """Sum up the ``returns`` of a model, of whose actions the share ``untried`` lies outside the log."""
    survey, least = evaluator.survey, evaluator.possible[0]
    value, logged = float(np.median(returns[:, 0])), float(evaluator.logged[0, 0])
    warnings, can_tell = survey.why_only_imitate, survey.has_signal and untried <= _MOST_UNTRIED
    if untried > _SOME_UNTRIED:
        warnings.append(
            f"On {untried:.0%} of the steps, the model's action lies outside what the log covers: the logged "
            "controller hardly ever did that in such a state."
        )
    if evaluator.n_blocks < _FEWEST_BLOCKS or survey.runs.size < _FEWEST_STEPS:
        warnings.append(
            f"The log is too short for an estimate. Record at least {_FEWEST_STEPS:,} steps, better 20,000."
        )
        can_tell = False

    factor, bias = stats.t.ppf(0.975, max(evaluator.n_blocks - 1, 1)), _BIAS * abs(value - logged)
    reach, gain_reach = (float(factor * spread.std() + bias) for spread in (returns, returns - evaluator.logged))
    if can_tell and np.mean(returns <= least) > 0.1:
        warnings.append("The estimate does not settle: the model may lead the plant to states that the log lacks.")
        can_tell = False
    interval = (value - reach, value + reach) if can_tell else _UNBOUNDED
    gain = (value - logged - gain_reach, value - logged + gain_reach) if can_tell else _UNBOUNDED
    return Estimate(value, interval, logged, gain, evaluator.horizon, tuple(warnings))
