# On each task, the default gate and the setting with the highest AUC@T in gate_search.yml.
# The seeds and the evaluation episodes are new.
title: Does the gate help?
config: none
gym_packages: [benchmarks.gate_tasks]
steps: 5e4
seeds: 20
first_seed: 200
eval_freq: 10000
eval_episodes: 10
final_episodes: 20
reference: ablation

algos:
  ablation: {algo: hfps, hyperparams: {potential_steps: 0}}
  default: {algo: hfps}
  strong: {algo: hfps, hyperparams: &strong {topo_weight: 1.0, gate_power: 1.0}}
  strong, K 3: {algo: hfps, hyperparams: {<<: *strong, potential_steps: 3}}

tasks:
  hidden action:
    env: hodgeflow/PendulumNonmarkov-v0
    algos: [ablation, default, "strong, K 3"]
  noisy reward:
    env: hodgeflow/PendulumClean-v0
    wrappers: [benchmarks.gate_tasks.GaussianReward: {std: 10.0}]
    algos: [ablation, default, strong]
  aliasing:
    env: CartPole-v1
    wrappers: [StickyObservation]
    algos: [ablation, default, strong]
