# The paper's protocol for A2C. Every setting is spelt out, so that new defaults do not change it.
hodgeflow/LunarLanderClean-v0: &protocol
  n_timesteps: !!float 1e6
  policy: sb3_hodgeflow.zoo.policies.SharedBackbonePolicy  # Two linear heads on 128 x 128 with ReLU
  learning_rate: !!float 3e-4
  gamma: 0.99
  # Left open by the paper: SB3's defaults, with eight environments.
  n_envs: 8
  n_steps: 5
  gae_lambda: 1.0
  ent_coef: 0.0
  vf_coef: 0.5
  max_grad_norm: 0.5
  use_rms_prop: false  # The paper uses Adam.

hodgeflow/LunarLanderNoisy-v0: *protocol
hodgeflow/LunarLanderSticky-v0: *protocol
hodgeflow/LunarLanderNonmarkov-v0: *protocol
hodgeflow/AcrobotClean-v0: &short
  <<: *protocol
  n_timesteps: !!float 5e5
hodgeflow/AcrobotNoisy-v0: *short
hodgeflow/AcrobotSticky-v0: *short
hodgeflow/AcrobotNonmarkov-v0: *short
hodgeflow/PendulumClean-v0: *protocol
hodgeflow/PendulumNoisy-v0: *protocol
hodgeflow/PendulumSticky-v0: *protocol
hodgeflow/PendulumNonmarkov-v0: *protocol
hodgeflow/PointMassClean-v0: *protocol
hodgeflow/PointMassNoisy-v0: *protocol
hodgeflow/PointMassSticky-v0: *protocol
hodgeflow/PointMassNonmarkov-v0: *protocol
hodgeflow/BipedalWalkerClean-v0: *protocol
hodgeflow/BipedalWalkerNoisy-v0: *protocol
hodgeflow/BipedalWalkerSticky-v0: *protocol
hodgeflow/BipedalWalkerNonmarkov-v0: *protocol
