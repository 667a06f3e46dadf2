title: HFPS with its defaults on Nonmarkov LunarLander
config: none
steps: 5e5
seeds: 20
eval_freq: 100000
eval_episodes: 5
final_episodes: 30
algos:
  hfps:
tasks:
  hodgeflow/LunarLanderNonmarkov-v0:
