# In the study's five seeds the gate is ahead on PointMass. This tests that on new seeds and new evaluation episodes.
title: Does the gate help on PointMass?
config: paper
steps: 1e5
seeds: 20
first_seed: 200
eval_seed: 2000000
eval_freq: 10000
eval_episodes: 10
final_episodes: 20
reference: hfps

algos:
  hfps:
  ablation: {algo: hfps, hyperparams: {potential_steps: 0}}
  DQN's update: {algo: hfps, hyperparams: {potential_steps: 0, td_clip: 1}, seeds: 10}

tasks:
  hodgeflow/PointMassNonmarkov-v0:
