"""A user's own controller, played on the episodes on which the agents are evaluated."""

import copy
from contextlib import closing

import gymnasium as gym
from rl_zoo3.utils import get_wrapper_class
from stable_baselines3.common.monitor import Monitor

from sb3_hodgeflow import _user_code
from sb3_hodgeflow.experiments.comparison.evaluation import Episode, episode_limit, summarise
from sb3_hodgeflow.experiments.comparison.plan import Config, Record
from sb3_hodgeflow.experiments.comparison.store import evaluation_steps
from sb3_hodgeflow.plant import playing


def play(config: Config, seed: int, max_steps: int) -> Episode:
    """One episode. The controller meets the task's own wrappers, and none that an agent's settings add."""
    wrap = get_wrapper_class(copy.deepcopy(config["hyperparams"])) or (lambda env: env)
    with playing.own_generators(seed):
        env = gym.make(_user_code.environment_id(config["env"]), **copy.deepcopy(config["env_kwargs"]))
        with closing(Episode(wrap(Monitor(env)), max_steps)) as episode:
            _, moves = playing.episode(episode, _user_code.load(config["controller"]), seed)
            while not episode.over:
                next(moves)
    return episode


def evaluate(config: Config) -> Record:
    """The controller's part of a record. It does not learn, so every evaluation but the last is the same."""
    steps = evaluation_steps(config)
    counts = [config["eval_episodes"]] * (len(steps) - 1) + [config["final_episodes"]]
    episodes = [play(config, config["eval_seed"] + i, episode_limit(config)) for i in range(max(counts))]
    summaries = {count: summarise(episodes[:count]) for count in set(counts)}
    last_row, last_returns = summaries[counts[-1]]
    curve = {name: [summaries[count][0][name] for count in counts] for name in last_row}
    times = {name: [0] * len(steps) for name in ("train_seconds", "train_cpu_seconds", "eval_seconds")}
    return {
        "updates": None,
        "cut_episodes": sum(episode.cut for episode in episodes),
        "final_returns": last_returns,
        "curve": {"step": steps, **curve, **times},
    }
