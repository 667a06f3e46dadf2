default:
  n_timesteps: !!float 5e5
  policy: MlpPolicy
