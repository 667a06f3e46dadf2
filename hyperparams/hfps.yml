# The best settings that we know for HFPS. docs/hfps.md has the results, and docs/memory.md those on the NoVel tasks.

# The paper's network and protocol, which are the defaults of the class.
default:
  n_timesteps: !!float 5e5
  policy: MlpPolicy

CartPole-v1: &cartpole
  n_timesteps: !!float 5e4
  policy: MlpPolicy
  policy_kwargs: "dict(net_arch=[64, 64], dueling=True)"
  normalize: true
  learning_rate: lin_2e-3
  double_q: true
  n_steps: 12
  target_update_interval: 100
  exploration_fraction: 0.15
  exploration_final_eps: 0.02

CartPoleNoVel-v1:
  <<: *cartpole
  env_wrapper:
    - sb3_hodgeflow.wrappers.ObservationHistory: {length: 1}
  n_envs: 4
  train_freq: 1

PendulumNoVel-v1:
  <<: *cartpole
  env_wrapper:
    - sb3_hodgeflow.wrappers.ActionGrid: {levels: 5}
    - &history
      sb3_hodgeflow.wrappers.ObservationHistory: {length: 2}
  gamma: 0.97
  n_steps: 3
  train_freq: 2

LunarLanderNoVel-v3:
  <<: *cartpole
  env_wrapper: [*history]
  n_timesteps: !!float 3e5
  normalize: {norm_reward: false}
  n_envs: 4
  train_freq: 1
  policy_kwargs: "dict(net_arch=[128, 128], dueling=True)"
  learning_rate: lin_1e-3
  gamma: 0.995
  n_steps: 3
  target_update_interval: 250

hodgeflow/PendulumNonmarkov-v0:
  <<: *cartpole
  gamma: 0.97
  n_steps: 3
  train_freq: 2

hodgeflow/AcrobotNonmarkov-v0:
  <<: *cartpole
  env_wrapper:
    - sb3_hodgeflow.wrappers.ObservationHistory: {length: 1}
  n_timesteps: !!float 1e5
  n_envs: 2
  train_freq: 1
  gamma: 0.98
  n_steps: 5
  target_update_interval: 250
  exploration_final_eps: 0.01

hodgeflow/PointMassNonmarkov-v0:
  <<: *cartpole
  n_timesteps: !!float 1e5
  n_envs: 2
  train_freq: 1
  gamma: 0.95
  n_steps: 3
  buffer_size: 30000
  exploration_fraction: 0.03
  exploration_final_eps: 0.1
