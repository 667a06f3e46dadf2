# The paper's full protocol: 9 algorithms x 5 tasks x 4 regimes x 10 seeds. It is a job for a cluster.
# The paper gives 5e5 to 1e6 steps without saying which task has which; the areas in its Table 1 suggest these.
title: The paper's full protocol
config: paper
steps: 1e6
seeds: 10
eval_freq: 5000
eval_episodes: 10
reference: hfps

algos: [hfps, dqn, double_dqn, dueling_dqn, a2c, ppo, drqn, adrqn, r2d2]

tasks:
  hodgeflow/LunarLanderNonmarkov-v0:
  hodgeflow/AcrobotNonmarkov-v0: {steps: 5e5}
  hodgeflow/PendulumNonmarkov-v0:
  hodgeflow/PointMassNonmarkov-v0:
  hodgeflow/BipedalWalkerNonmarkov-v0:

  hodgeflow/LunarLanderClean-v0:
  hodgeflow/AcrobotClean-v0: {steps: 5e5}
  hodgeflow/PendulumClean-v0:
  hodgeflow/PointMassClean-v0:
  hodgeflow/BipedalWalkerClean-v0:

  hodgeflow/LunarLanderNoisy-v0:
  hodgeflow/AcrobotNoisy-v0: {steps: 5e5}
  hodgeflow/PendulumNoisy-v0:
  hodgeflow/PointMassNoisy-v0:
  hodgeflow/BipedalWalkerNoisy-v0:

  hodgeflow/LunarLanderSticky-v0:
  hodgeflow/AcrobotSticky-v0: {steps: 5e5}
  hodgeflow/PendulumSticky-v0:
  hodgeflow/PointMassSticky-v0:
  hodgeflow/BipedalWalkerSticky-v0:
