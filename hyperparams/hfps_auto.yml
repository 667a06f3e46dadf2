# AutoHFPS chooses its own settings, so one entry serves every environment. It does not take images.
default:
  n_timesteps: !!float 1e5
  policy: MlpPolicy
