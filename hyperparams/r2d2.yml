# The best settings that we know for R2D2. docs/memory.md has the results.

default:
  n_timesteps: !!float 3e5
  policy: MlpLstmPolicy

CartPoleNoVel-v1:
  n_timesteps: !!float 1e5
  policy: MlpLstmPolicy
  policy_kwargs: "dict(encoder_size=32, lstm_hidden_size=32)"
  n_envs: 8
  train_freq: 2
  sequence_length: 16
  batch_size: 16
  burn_in: 4
  # A position changes little in a step, so the weights must grow large before the LSTM can infer a velocity.
  learning_rate: lin_1e-2
  target_update_interval: 400
  exploration_fraction: 0.2
  exploration_final_eps: 0.02
  n_steps: 12
  normalize: true

# Untuned: the Zoo's own preprocessing, and its budget for DQN.
atari:
  n_timesteps: !!float 1e7
  policy: CnnLstmPolicy
  env_wrapper: [stable_baselines3.common.atari_wrappers.AtariWrapper]
  buffer_size: 100000
  learning_starts: 100000
