# docs/actor-critic.md has the measured returns of the two tasks. The default entry is a starting point.
default:
  n_timesteps: !!float 1e5
  policy: MlpPolicy
  n_steps: 3
  actor_learning_rate: lin_5e-4

CartPole-v1: &classic
  n_timesteps: !!float 3e4
  policy: MlpPolicy
  n_envs: 8
  train_freq: 1
  n_steps: 3
  actor_learning_rate: lin_5e-4

Pendulum-v1:
  <<: *classic
  gamma: 0.95

# Untuned: the Zoo's own preprocessing, and its budget for DQN.
atari:
  n_timesteps: !!float 1e7
  policy: CnnPolicy
  env_wrapper: [stable_baselines3.common.atari_wrappers.AtariWrapper]
  frame_stack: 4
  buffer_size: 100000
  learning_starts: 100000
