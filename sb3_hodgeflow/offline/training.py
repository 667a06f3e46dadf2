"""Conservative Q-learning on a log: a few candidates, each bolder than the last, and the choice between them."""

import copy
import warnings
from collections.abc import Callable
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from tqdm.auto import tqdm

from sb3_hodgeflow._checks import check_count, check_range
from sb3_hodgeflow.learning.buffers import TransitionBuffer
from sb3_hodgeflow.learning.experience import Experience
from sb3_hodgeflow.learning.learner import Learner
from sb3_hodgeflow.learning.optimization import set_rates
from sb3_hodgeflow.learning.policies import QPolicy
from sb3_hodgeflow.learning.schedules import learning_rate_schedule
from sb3_hodgeflow.offline import _levels
from sb3_hodgeflow.offline._estimate import Estimate, judge
from sb3_hodgeflow.offline._evaluation import Evaluator
from sb3_hodgeflow.offline._runs import Runs, fill
from sb3_hodgeflow.offline._sampling import minibatches
from sb3_hodgeflow.offline._spaces import action_space_of, columns_of, degrees_for, in_spaces, levels_for
from sb3_hodgeflow.offline._survey import Survey, read
from sb3_hodgeflow.plant import Log
from sb3_hodgeflow.runtime.memory import Memory

__all__ = ["Effort", "action_space_of", "choices_for", "columns_of", "survey_in", "survey_of", "train"]


class Stage(NamedTuple):
    """Since TD errors are clipped, a candidate takes an action at most about 1 + clip / α times as often as the log."""

    share: float  # of the updates
    n_steps: int
    td_clip: float
    conservatism: float  # α
    manner: str
    later_td_clip: float = 1.0  # on an environment


STAGES: tuple[Stage, ...] = (
    Stage(0.55, 5, 0.02, 0.005, "stays close to the logged actions"),
    Stage(0.3, 1, 0.02, 0.001, "departs from the logged actions", later_td_clip=0.05),
    Stage(0.15, 1, 1.0, 0.01, "departs from the logged actions and gives rare outcomes their full weight"),
)
GAMMA = 0.98
_RATE, _ROUND, _TAU = "lin_3e-3", 8, 0.15
_FEWEST_UPDATES, _MOST_UPDATES = 6000, 100_000
# A log with fewer runs is cut into this many, or its model would never have started with an empty memory.
_FEWEST_RUNS, _SHORTEST_CUT = 40, 50
_SCALE_SAMPLE, _TRANSIENT = 20_000, 3.0
_SLOW_PLANT, _TRACES = 4, (8, 32)  # The window from which a plant counts as slow, and its running averages.


class Effort(NamedTuple):
    """The keywords of ``from_log`` and ``pretrain``."""

    n_updates: int | None
    residual_pessimism: float
    progress_bar: bool

    @classmethod
    def checked(cls, n_updates: float | None, residual_pessimism: float, progress_bar: bool) -> "Effort":
        count = None if n_updates is None else check_count("n_updates", n_updates)
        return cls(count, check_range("residual_pessimism", residual_pessimism, 0, 1e30), progress_bar)


def survey_of(log: Any) -> Survey:
    return Survey(read(log))


def survey_in(log: Any, observations: Space, actions: Space, named: dict[str, Any] | None, env: Any) -> Survey:
    """The survey of a log in a model's spaces, under the names that the model keeps or its environment gives."""
    return Survey(in_spaces(read(log), observations, actions, named, env))


def choices_for(survey: Survey, space: Space, has_environment: bool) -> dict[str, Any]:
    """The arguments of ``HFPS`` that follow from the log."""
    memory = survey.memory
    if memory.window >= _SLOW_PLANT and has_environment and not memory.traces:
        memory = Memory(memory.window, _TRACES)  # They pay once the environment adds its steps.
    log = survey.runs.log
    grid = {"action_levels": levels_for(log, space), "action_degree": degrees_for(log, space)}
    return {"gamma": GAMMA, "memory": memory, **grid}


class Outcome(NamedTuple):
    """:param candidates: for each, its ``updates``, ``value``, ``interval`` and whether it was ``chosen``"""

    stage: Stage
    reasons: list[str]
    candidates: list[dict[str, Any]]


def train(learner: Learner, buffer: TransitionBuffer, survey: Survey, effort: Effort, fixed: dict[str, Any]) -> Outcome:
    """Fill the empty ``buffer`` with the log, and train the learner on it.

    :param fixed: the arguments that the user gave. They take the place of each stage's own
    """
    log, policy = survey.runs.log, learner.policy
    if effort.residual_pessimism and not hasattr(policy, "potential_net"):
        raise ValueError("residual_pessimism needs a potential, and this algorithm has none: use HFPS")
    total = effort.n_updates or min(max(1.2 * len(log), _FEWEST_UPDATES), _MOST_UPDATES)
    stages, reasons = STAGES, [f"The log showed that {_remembered(survey)} helped to predict what came next."]
    if limits := survey.why_only_imitate:
        warnings.warn(" ".join(limits), stacklevel=4)
        stages, reasons = (STAGES[0]._replace(conservatism=STAGES[0].td_clip),), [*reasons, *limits]
    stages = tuple(one._replace(**{name: fixed[name] for name in fixed.keys() & one._fields}) for one in stages)
    rounds = [max(round(total * stage.share / _ROUND), 1) for stage in stages]

    load_log(learner, buffer, Runs.of(log))
    evaluator, nearest, states = Evaluator(survey), _levels.nearest_logged(policy, log), _states(policy, survey)
    weights, returns, estimates, hidden = [], [], [], not effort.progress_bar
    with tqdm(total=_ROUND * sum(rounds), desc="Learning from the log", unit=" updates", disable=hidden) as bar:
        for stage, n_rounds in zip(stages, rounds, strict=True):
            with learner.using(**_changes(learner, log, stage, effort.residual_pessimism, fixed)):
                fit(learner, buffer, n_rounds, fixed, bar.update)
            scores = np.where(nearest == np.arange(len(nearest)), policy.scores(states), -np.inf)
            actions = policy.actions.decode(policy.actions.best(scores)).reshape(len(states), -1).astype(np.float64)
            weights.append(copy.deepcopy(policy.state_dict()))
            returns.append(evaluator.returns(actions))
            estimates.append(judge(evaluator, returns[-1], survey.untried(actions)))

    best = _choose(evaluator, returns, estimates)
    policy.load_state_dict(weights[best])
    _levels.forbid_unlogged(learner, nearest)
    candidates = [
        {"updates": _ROUND * sum(rounds[: i + 1]), "value": e.value, "interval": list(e.interval), "chosen": i == best}
        for i, e in enumerate(estimates)
    ]
    if len(stages) > 1:
        why = (
            "The log shows that it gains over the most cautious"
            if best
            else "The log shows no clear gain from a bolder"
        )
        reasons.append(f"Of {len(stages)} candidates, kept the one that {stages[best].manner}. {why} one.")
    return Outcome(stages[best], reasons, candidates)


def fit(
    learner: Learner, buffer: TransitionBuffer, n_rounds: int, fixed: dict[str, Any], count: Callable[[int], Any]
) -> None:
    """Make one stage's updates. Unless it is ``fixed``, the rate falls to zero."""
    settings, rng = learner.settings, np.random.default_rng(np.random.randint(2**31))
    experience = learner.experience(buffer)
    assert experience is not None
    batches = minibatches(experience, settings.gamma, settings.n_steps, settings.batch_size, rng)
    rate = learning_rate_schedule("learning_rate", fixed.get("learning_rate", _RATE))
    other = fixed.get("potential_learning_rate")
    potential_rate = rate if other is None else learning_rate_schedule("potential_learning_rate", other)
    interval = max(round(fixed.get("target_update_interval", _ROUND) / _ROUND), 1)
    for done in range(n_rounds):
        left = 1 - done / n_rounds
        set_rates(learner.policy, rate(left), potential_optimizer=potential_rate(left))
        learner.train_on(islice(batches, _ROUND))
        if (done + 1) % interval == 0:
            learner.update_target()
        count(_ROUND)


def _remembered(survey: Survey) -> str:
    window = survey.memory.window
    parts = [f"the last {window} steps" if window > 1 else "the last step"] * (window > 0)
    return " and ".join(parts + ["running averages"] * bool(survey.memory.traces)) or "no earlier step"


def load_log(learner: Learner, buffer: TransitionBuffer, runs: Runs) -> None:
    """Write the runs into an empty buffer, and scale the learner's inputs to them."""
    policy = learner.policy
    if len(runs.lengths) < _FEWEST_RUNS:
        runs = runs.cut(max(runs.size // _FEWEST_RUNS, _SHORTEST_CUT, 4 * policy.memory.window))
    fill(buffer, runs)
    experience = learner.experience(buffer)
    assert experience is not None and policy.scaling is not None
    experience.prepare(learner.settings.gamma, 1)

    # A plant under control seldom strays, so its transients lie many standard deviations out, and would be clipped.
    features = experience.features(np.linspace(0, runs.size - buffer.n_envs, _SCALE_SAMPLE).astype(int), after=False)
    moments = policy.scaling.get_extra_state()
    means, variances = moments.numpy()[1:, :-2]
    furthest = np.quantile(np.abs(features - means), 0.999, axis=0)
    variances[:] = np.square(furthest / _TRANSIENT).clip(variances, _TRANSIENT**2 * variances)
    policy.scaling.set_extra_state(moments)


def _states(policy: QPolicy, survey: Survey) -> np.ndarray:
    """The survey's states, as the policy's network reads them."""
    inputs, size = policy.inputs, survey.runs.size
    buffer = TransitionBuffer(size + 1, policy.observation_space, policy.action_space, "cpu")
    fill(buffer, survey.runs)
    experience = Experience(buffer, inputs, None)
    experience.prepare(1.0, 1)
    return inputs.scale(experience.features(np.arange(size), after=False))


def _changes(learner: Learner, log: Log, stage: Stage, pessimism: float, fixed: dict[str, Any]) -> dict[str, Any]:
    """How a stage's settings differ from the learner's own."""
    own, degree = learner.settings, learner.settings.action_degree
    return {
        "n_steps": stage.n_steps,
        "td_clip": stage.td_clip,
        "tau": fixed.get("tau", _TAU),
        "action_degree": degrees_for(log, learner.policy.action_space) if degree is None else degree,
        "potential_steps": max(own.potential_steps, int(pessimism > 0)) if pessimism or own.topo_weight else 0,
        "conservatism": stage.conservatism,
        "residual_pessimism": pessimism,
    }


def _choose(evaluator: Evaluator, returns: list[np.ndarray], estimates: list[Estimate]) -> int:
    """The best of the candidates that clearly beat the first, or else the first.

    They are judged on the steps that they were fitted to, which flatters the bolder ones. So a gain counts only
    beyond the luck in the log's own return.
    """
    gains = [other - returns[0] for other in returns]
    sure = [gain[:, 0].mean() - 2 * gain.std() - evaluator.logged.std() for gain in gains]
    clear = [i for i, estimate in enumerate(estimates) if sure[i] > 0 and np.isfinite(estimate.interval).all()]
    return max(clear, key=lambda i: gains[i][:, 0].mean() - gains[i].std(), default=0)
