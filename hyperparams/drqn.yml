default:
  n_timesteps: !!float 3e5
  policy: MlpLstmPolicy
