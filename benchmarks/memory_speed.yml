# Each agent has the settings, and the number of steps, of its RL Zoo file. Run it with nothing else on the machine.
title: Time to solve CartPole without velocities
seeds: [20, 21, 22]  # 10 and 11 were among our agents' tuning seeds.
eval_freq: 10000
eval_episodes: 10
final_episodes: 30
algos:
  hfps:
  hfps_lstm:
  ppo_lstm: {seeds: [10, 11, 12]}
tasks:
  window: {env: CartPoleNoVel-v1, steps: 5e4, algos: [hfps]}
  recurrent: {env: CartPoleNoVel-v1, steps: 1e5, algos: [hfps_lstm, ppo_lstm]}
