# RL Zoo settings for the quick suite: the paper's network, with faster learning.
default:
  n_timesteps: !!float 3e4
  policy: MlpPolicy
  policy_kwargs: "dict(net_arch=[128, 128])"
  learning_rate: !!float 1e-3
  buffer_size: 100000
  batch_size: 64
  gamma: 0.98
  n_steps: 3
  learning_starts: 1000
  train_freq: 4
  target_update_interval: 250
  exploration_fraction: 0.2
  exploration_final_eps: 0.05
