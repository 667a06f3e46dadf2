# The settings are those of hyperparams/. No agent was tuned on the seeds that it has for a task.
title: Tasks that need memory
gym_packages: [popgym]
seeds: [10, 11, 12]
eval_episodes: 5
final_episodes: 30
algos:
  hfps without memory: {algo: hfps, hyperparams: {env_wrapper: null}, seeds: [20, 21, 22]}
  hfps: {seeds: [30, 31, 32]}
  hfps_lstm: {seeds: [40, 41, 42]}
  r2d2: {seeds: [40, 41, 42]}
  drqn:
  adrqn:
  ppo_lstm:
tasks:
  CartPoleNoVel-v1, feed-forward:
    env: CartPoleNoVel-v1
    steps: 5e4
    eval_freq: 25000
    algos: [hfps without memory, hfps]
  CartPoleNoVel-v1, recurrent:
    env: CartPoleNoVel-v1
    steps: 1e5
    eval_freq: 25000
    algos: [hfps_lstm, r2d2, drqn, adrqn, ppo_lstm]
  PendulumNoVel-v1: {steps: 5e4, eval_freq: 10000, final_episodes: 100, algos: [hfps]}
  LunarLanderNoVel-v3: {steps: 3e5, eval_freq: 100000, algos: [hfps]}
  popgym-RepeatPreviousEasy-v0:
    steps: 1e5
    eval_freq: 20000
    algos: [hfps_lstm]
    overrides: {hfps_lstm: {seeds: [10, 11, 12, 40, 41, 42]}}
  popgym-RepeatFirstEasy-v0: {steps: 1.5e5, eval_freq: 30000, algos: [hfps_lstm]}
