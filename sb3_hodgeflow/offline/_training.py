"""Conservative Q-learning on a log: a few candidates, each bolder than the last, and the choice between them."""

import copy
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.utils import ConstantSchedule
from tqdm.auto import tqdm

from sb3_hodgeflow._checks import check_count, check_range
from sb3_hodgeflow.hfps._plant import NO_NORMALIZER
from sb3_hodgeflow.learning.buffers import TransitionBuffer
from sb3_hodgeflow.learning.experience import Experience
from sb3_hodgeflow.offline import _levels
from sb3_hodgeflow.offline._estimate import Estimate, judge
from sb3_hodgeflow.offline._evaluation import Evaluator
from sb3_hodgeflow.offline._runs import Runs, fill
from sb3_hodgeflow.offline._sampling import minibatches
from sb3_hodgeflow.offline._spaces import action_space_of, check_same_columns, columns_of, degrees_for, levels_for
from sb3_hodgeflow.offline._survey import Survey, read
from sb3_hodgeflow.plant import Log
from sb3_hodgeflow.runtime.memory import Memory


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
_RATE, _ROUND, _TAU = 3e-3, 8, 0.15
_FEWEST_UPDATES, _MOST_UPDATES = 6000, 100_000
# A log with fewer runs is cut into this many, or its model would never have started with an empty memory.
_FEWEST_RUNS, _SHORTEST_CUT = 40, 50
_SCALE_SAMPLE, _TRANSIENT = 20_000, 3.0
_SLOW_PLANT, _TRACES = 4, (8, 32)  # The window from which a plant counts as slow, and its running averages.
_EXPLORATION = 0.02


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


def model_for(cls: Any, survey: Survey, arguments: dict[str, Any]) -> Any:
    """An untrained model of the class ``cls``, with the log's spaces and columns."""
    log = survey.runs.log
    model = cls._for_spaces(log.observation_space, action_space_of(log), **arguments)
    _check_can_learn(model)
    model._spaces_from_log, model._columns = True, columns_of(log)
    return model


def _check_can_learn(model: Any) -> None:
    own_buffer = model.replay_buffer_class in (None, TransitionBuffer) and not model.optimize_memory_usage
    if not (model.policy.normalize and own_buffer):
        raise ValueError("A log needs normalize=True, and the default replay buffer without optimize_memory_usage")


def survey_for(model: Any, log: Any) -> Survey:
    """The survey of a log in the spaces of a model that has not met its environment yet."""
    if model.num_timesteps:
        raise ValueError(
            f"pretrain() comes before learn(), and this model has learned for {model.num_timesteps:,} steps"
        )
    if model.get_vec_normalize_env() is not None:
        raise ValueError(NO_NORMALIZER)
    _check_can_learn(model)
    log = read(log)
    if model._spaces_from_log:
        check_same_columns(log, model._columns)
    return Survey(log.with_spaces(model.observation_space, model.action_space))


def choices_for(survey: Survey, model: Any) -> dict[str, Any]:
    """The arguments of ``HFPS`` that follow from the log."""
    memory = survey.memory
    if memory.window >= _SLOW_PLANT and not (memory.traces or model._spaces_from_log):
        memory = Memory(memory.window, _TRACES)  # They pay once the environment adds its steps.
    log, space = survey.runs.log, model.action_space
    grid = {"action_levels": levels_for(log, space), "action_degree": degrees_for(log, space)}
    return {"gamma": GAMMA, "memory": memory, **grid}


def train(model: Any, survey: Survey, effort: Effort) -> tuple[Stage, list[str]]:
    """Fill the model's buffer with the log, and train it. Return the stage that it keeps, and the reasons."""
    log, policy = survey.runs.log, model.policy
    if effort.residual_pessimism and model.gate is None:
        raise ValueError(f"residual_pessimism needs a potential, and {type(model).__name__} has none: use HFPS")
    total = effort.n_updates or min(max(1.2 * len(log), _FEWEST_UPDATES), _MOST_UPDATES)
    stages, reasons = STAGES, [f"The log showed that {_remembered(survey)} helped to predict what came next."]
    if limits := survey.why_only_imitate:
        warnings.warn(" ".join(limits), stacklevel=4)
        stages, reasons = (STAGES[0]._replace(conservatism=STAGES[0].td_clip),), [*reasons, *limits]
    rounds = [max(round(total * stage.share / _ROUND), 1) for stage in stages]

    load_log(model, Runs.of(log))
    evaluator, nearest, states = Evaluator(survey), _levels.nearest_logged(policy, log), _states(model, survey)
    weights, returns, estimates, hidden = [], [], [], not effort.progress_bar
    with tqdm(total=_ROUND * sum(rounds), desc="Learning from the log", unit=" updates", disable=hidden) as bar:
        for stage, n_rounds in zip(stages, rounds, strict=True):
            fit(model, log, stage, n_rounds, effort.residual_pessimism, bar.update)
            scores = np.where(nearest == np.arange(len(nearest)), policy._scores(states), -np.inf)
            actions = policy.actions.decode(policy.actions.best(scores)).reshape(len(states), -1).astype(np.float64)
            weights.append(copy.deepcopy(policy.state_dict()))
            returns.append(evaluator.returns(actions))
            estimates.append(judge(evaluator, returns[-1], survey.untried(actions)))

    best = _choose(evaluator, returns, estimates)
    policy.load_state_dict(weights[best])
    _levels.forbid_unlogged(model, nearest)
    model._candidates = [
        {"updates": _ROUND * sum(rounds[: i + 1]), "value": e.value, "interval": list(e.interval), "chosen": i == best}
        for i, e in enumerate(estimates)
    ]
    model._columns = model._columns or (None if log.from_environment else columns_of(log))
    _start_gently(model, stages[best])
    if len(stages) > 1:
        why = (
            "The log shows that it gains over the most cautious"
            if best
            else "The log shows no clear gain from a bolder"
        )
        reasons.append(f"Of {len(stages)} candidates, kept the one that {stages[best].manner}. {why} one.")
    return stages[best], reasons


def fit(model: Any, log: Log, stage: Stage, n_rounds: int, pessimism: float, count: Callable[[int], Any]) -> None:
    """Make one stage's updates on the model's buffer, at a rate that falls to zero."""
    rng = np.random.default_rng(np.random.randint(2**31))
    with _settings(model, log, stage, pessimism):
        batches = minibatches(model._experience(), model.gamma, stage.n_steps, model.batch_size, rng)
        for done in range(n_rounds):
            model._update_on(islice(batches, _ROUND), _RATE * (1 - done / n_rounds))
            model._update_target()
            count(_ROUND)


def _remembered(survey: Survey) -> str:
    window = survey.memory.window
    parts = [f"the last {window} steps" if window > 1 else "the last step"] * (window > 0)
    return " and ".join(parts + ["running averages"] * bool(survey.memory.traces)) or "no earlier step"


def load_log(model: Any, runs: Runs) -> None:
    """Give the model a buffer that holds the runs, and scale its inputs to them."""
    if len(runs.lengths) < _FEWEST_RUNS:
        runs = runs.cut(max(runs.size // _FEWEST_RUNS, _SHORTEST_CUT, 4 * model.policy.memory.window))
    model.buffer_size = max(model.buffer_size, runs.size + 2 * model.n_envs)
    model.replay_buffer = model._make_buffer(model.buffer_size)
    fill(model.replay_buffer, runs)
    experience = model._experience()
    experience.prepare(model.gamma, 1)

    # A plant under control seldom strays, so its transients lie many standard deviations out, and would be clipped.
    features = experience.features(np.linspace(0, runs.size - model.n_envs, _SCALE_SAMPLE).astype(int), after=False)
    moments = model.policy.scaling.get_extra_state()
    means, variances = moments.numpy()[1:, :-2]
    furthest = np.quantile(np.abs(features - means), 0.999, axis=0)
    variances[:] = np.square(furthest / _TRANSIENT).clip(variances, _TRANSIENT**2 * variances)
    model.policy.scaling.set_extra_state(moments)


def _states(model: Any, survey: Survey) -> np.ndarray:
    """The survey's states, as the model's network reads them."""
    inputs, size = model.policy.inputs, survey.runs.size
    buffer = TransitionBuffer(size + 1, model.observation_space, model.action_space, "cpu")
    fill(buffer, survey.runs)
    experience = Experience(buffer, inputs, None)
    experience.prepare(1.0, 1)
    return inputs.scale(experience.features(np.arange(size), after=False))


@contextmanager
def _settings(model: Any, log: Log, stage: Stage, pessimism: float) -> Iterator[None]:
    steered = pessimism or model.topo_weight
    during = {
        "td_clip": stage.td_clip,
        "tau": _TAU,
        "action_degree": degrees_for(log, model.action_space) if model.action_degree is None else model.action_degree,
        "potential_steps": max(model.potential_steps, int(pessimism > 0)) if steered else 0,
        "_conservatism": stage.conservatism,
        "_residual_pessimism": pessimism,
    }
    before = {name: getattr(model, name) for name in during}
    vars(model).update(during)
    try:
        yield
    finally:
        vars(model).update(before)
        model._renew_gate()


def _choose(evaluator: Evaluator, returns: list[np.ndarray], estimates: list[Estimate]) -> int:
    """The best of the candidates that clearly beat the first, or else the first.

    They are judged on the steps that they were fitted to, which flatters the bolder ones. So a gain counts only
    beyond the luck in the log's own return.
    """
    gains = [other - returns[0] for other in returns]
    sure = [gain[:, 0].mean() - 2 * gain.std() - evaluator.logged.std() for gain in gains]
    clear = [i for i, estimate in enumerate(estimates) if sure[i] > 0 and np.isfinite(estimate.interval).all()]
    return max(clear, key=lambda i: gains[i][:, 0].mean() - gains[i].std(), default=0)


def _start_gently(model: Any, stage: Stage) -> None:
    """On an environment, the model acts on what it knows from the first step."""
    model._knows_a_log = True
    model._conservatism = model._first_conservatism = stage.conservatism
    model.exploration_initial_eps = model.exploration_final_eps = min(model.exploration_final_eps, _EXPLORATION)
    model.exploration_fraction, model.exploration_hold = 0.0, 1
    model.exploration_schedule = ConstantSchedule(model.exploration_final_eps)
