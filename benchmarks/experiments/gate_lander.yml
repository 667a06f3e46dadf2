# One of two runs of gate_new_seeds.yml had the gate ahead on LunarLander. This tests that lead on 40 further seeds.
# The design was fixed before any run: the measure is Final@T, and every seed counts.
title: Does the gate's lead on LunarLander hold?
config: paper
steps: 4e5
seeds: 40
first_seed: 500
eval_seed: 5000000
eval_freq: 40000
eval_episodes: 10
final_episodes: 20
reference: hfps

algos:
  hfps:
  ablation: {algo: hfps, hyperparams: {potential_steps: 0}}

tasks:
  hodgeflow/LunarLanderNonmarkov-v0:
