# AutoHFPS chooses its own settings, so one entry serves every environment. It does not take images.
default:
  n_timesteps: !!float 1e5
  policy: MlpPolicy

# The Zoo looks for this entry on Atari. With it, the run ends in AutoHFPS's own advice to use HFPS with CnnPolicy.
atari:
  n_timesteps: !!float 1e5
  policy: MlpPolicy
