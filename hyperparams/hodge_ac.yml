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
