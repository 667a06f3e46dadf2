# A real comparison in about five minutes on two cores: what the potential and a history window are worth, on the
# paper's Nonmarkov Pendulum and on a task that cannot be solved without memory.
title: The quick comparison
steps: 3e4
seeds: 5
eval_freq: 2500
eval_episodes: 10
reference: hfps

# The agents share their settings, which suit a short run. The suite spells them out, so it does not follow hyperparams/.
config: quick/q_learning.yml

algos:
  hfps:
  ablation: {algo: hfps, hyperparams: {potential_steps: 0}}
  hfps_history: {algo: hfps, history: 2}
  double_dqn:

tasks:
  hodgeflow/PendulumNonmarkov-v0:
  CartPoleNoVel-v1:
