"""Train HFPS on a CartPole whose velocities are hidden, with a one-step window as its memory."""

import argparse
import shlex
import sys
from pathlib import Path

import gymnasium as gym
import rl_zoo3.import_envs  # noqa: F401 (registers CartPoleNoVel-v1)
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

from sb3_hodgeflow import HFPS
from sb3_hodgeflow.wrappers import ObservationHistory


def make_env() -> gym.Env:
    return ObservationHistory(gym.make("CartPoleNoVel-v1"), length=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=float, default=5e4)
    parser.add_argument("--logdir", default="runs")
    args = parser.parse_args()

    env = VecNormalize(make_vec_env(make_env, n_envs=4))
    model = HFPS(
        "MlpPolicy",
        env,
        learning_rate="lin_2e-3",
        train_freq=1,
        n_steps=12,
        double_q=True,
        target_update_interval=100,
        exploration_fraction=0.15,
        exploration_final_eps=0.02,
        policy_kwargs={"net_arch": [64, 64], "dueling": True},
        tensorboard_log=args.logdir,
        seed=0,
    )
    model.learn(args.steps, progress_bar=True)
    env.training = False
    mean, deviation = evaluate_policy(model, env, n_eval_episodes=20)
    print(f"Greedy return over 20 episodes: {mean:.0f} ± {deviation:.0f}, out of 500")
    tensorboard = str(Path(sys.executable).with_name("tensorboard"))
    print(f"To see hodge/residual_norm, run: {shlex.join([tensorboard, '--logdir', args.logdir])}")


if __name__ == "__main__":
    main()
